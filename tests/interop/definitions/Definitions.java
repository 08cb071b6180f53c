import java.io.*;
import java.lang.reflect.*;
import java.nio.file.*;
import java.util.*;
import java.util.jar.*;
import java.util.regex.*;
import org.apache.kafka.common.config.ConfigDef;

/**
 * Prints the keys, flags and plug-in classes of the Kafka on the class path, one "KIND NAME" on each line.
 * A key that has a default is printed as "KIND NAME=DEFAULT".
 * Classes have moved between releases, so each thing is looked for under all the names that it has had.
 */
public class Definitions {
    private static final String CLIENTS = "org.apache.kafka.clients.";
    private static final Map<String, String> KEYS = Map.of(
        "broker", "kafka.server.KafkaConfig$ org.apache.kafka.server.config.AbstractKafkaConfig",
        "topic", "kafka.log.LogConfig$ org.apache.kafka.storage.internals.log.LogConfig",
        "client", CLIENTS + "producer.ProducerConfig " + CLIENTS + "consumer.ConsumerConfig "
            + CLIENTS + "admin.AdminClientConfig");
    private static final Map<String, String> TOOLS = Map.ofEntries(
        Map.entry("acls", "AclCommand"), Map.entry("broker-api-versions", "BrokerApiVersionsCommand"),
        Map.entry("configs", "ConfigCommand"), Map.entry("console-consumer", "ConsoleConsumer"),
        Map.entry("console-producer", "ConsoleProducer"), Map.entry("consumer-groups", "ConsumerGroupCommand"),
        Map.entry("delete-records", "DeleteRecordsCommand"), Map.entry("dump-log", "DumpLogSegments"),
        Map.entry("reassign-partitions", "ReassignPartitionsCommand"),
        Map.entry("get-offsets", "GetOffsetShell"), Map.entry("leader-election", "LeaderElectionCommand"),
        Map.entry("log-dirs", "LogDirsCommand"), Map.entry("topics", "TopicCommand"));
    private static final List<String> TOOL_PACKAGES = List.of(
        "kafka.admin.", "kafka.tools.", "org.apache.kafka.tools.", "org.apache.kafka.tools.consumer.",
        "org.apache.kafka.tools.consumer.group.", "org.apache.kafka.tools.reassign.");
    private static final Map<String, String> PLUGINS = Map.of(
        "org.apache.kafka.clients.producer.Partitioner", "partitioner",
        "org.apache.kafka.clients.consumer.ConsumerPartitionAssignor", "assignor",
        "org.apache.kafka.clients.consumer.internals.PartitionAssignor", "assignor",
        "org.apache.kafka.common.serialization.Deserializer", "deserializer",
        "org.apache.kafka.common.MessageFormatter", "formatter",
        "kafka.common.MessageFormatter", "formatter",
        "org.apache.kafka.tools.api.RecordReader", "reader",
        "kafka.common.MessageReader", "reader",
        "org.apache.kafka.tools.api.Decoder", "decoder",
        "kafka.serializer.Decoder", "decoder");
    private static final Pattern PLUGIN_FILE =
        Pattern.compile(".*(Partitioner|Assignor|Deserializer|Formatter|MessageReader|Decoder)\\.class");
    private static final Pattern FLAG = Pattern.compile("(?m)^(?:\\* )?--(\\w[\\w.-]*)( [<\\[])?");

    private static final PrintStream out = System.out;

    public static void main(String[] ignored) throws Exception {
        for (var kind : KEYS.keySet()) {
            for (var owner : found(List.of(KEYS.get(kind).split(" ")))) printKeys(kind, owner);
        }
        for (var jar : System.getProperty("java.class.path").split(File.pathSeparator)) {
            if (Path.of(jar).getFileName().toString().startsWith("kafka")) printPlugins(jar);
        }
        System.setSecurityManager(new SecurityManager() {
            public void checkPermission(java.security.Permission any) {}

            public void checkExit(int status) {
                throw new SecurityException();
            }
        });
        for (var tool : TOOLS.keySet()) {
            for (var main : found(TOOL_PACKAGES.stream().map(each -> each + TOOLS.get(tool)).toList())) {
                printFlags(tool, main);
            }
        }
    }

    private static List<Class<?>> found(List<String> names) {
        var classes = new ArrayList<Class<?>>();
        for (var name : names) {
            try {
                classes.add(Class.forName(name, false, Definitions.class.getClassLoader()));
            } catch (ClassNotFoundException | NoClassDefFoundError absent) {
                // Not in this release.
            }
        }
        return classes;
    }

    private static void printKeys(String kind, Class<?> owner) throws Exception {
        Object scalaObject = owner.getName().endsWith("$") ? owner.getField("MODULE$").get(null) : null;
        for (Field field : owner.getDeclaredFields()) {
            if (ConfigDef.class.isAssignableFrom(field.getType()) && field.trySetAccessible()) {
                // Since 3.9 the class of topic settings also has a list of the broker's.
                if (field.getName().equals("SERVER_CONFIG_DEF")) continue;
                for (var key : ((ConfigDef) field.get(scalaObject)).configKeys().values()) {
                    out.println(kind + " " + key.name + defaultOf(key));
                }
            }
        }
    }

    private static String defaultOf(ConfigDef.ConfigKey key) {
        if (!key.hasDefault() || key.defaultValue == null) return "";
        var items = key.defaultValue instanceof List<?> list ? list : List.of(key.defaultValue);
        var texts = items.stream().map(item -> item instanceof Class<?> type ? type.getName() : item.toString());
        return "=" + String.join(",", texts.toList());
    }

    private static void printPlugins(String jar) throws Exception {
        try (var file = new JarFile(jar)) {
            var names = file.stream().map(JarEntry::getName).filter(PLUGIN_FILE.asMatchPredicate())
                .filter(name -> !name.matches(".*/(shaded|streams)/.*|.*Test.*"))
                .map(name -> name.replace(".class", "").replace('/', '.')).toList();
            for (var plugin : found(names)) {
                for (var role : found(List.copyOf(PLUGINS.keySet()))) {
                    if (role.isAssignableFrom(plugin) && !Modifier.isAbstract(plugin.getModifiers())) {
                        out.println(PLUGINS.get(role.getName()) + " " + plugin.getName());
                    }
                }
            }
        }
    }

    /** Without arguments a tool prints its options and exits. A flag that takes a value is printed with "=". */
    private static void printFlags(String tool, Class<?> main) throws Exception {
        var help = new ByteArrayOutputStream();
        System.setOut(new PrintStream(help, true));
        System.setErr(System.out);
        try {
            main.getMethod("main", String[].class).invoke(null, (Object) new String[0]);
        } catch (InvocationTargetException exited) {
            // As expected.
        }
        // The option column is narrow, so a long flag goes on in the next line.
        var column = help.toString().replaceAll("(?m)(?<=\\S) {2,}.*$| +$", "").replaceAll("(?<=\\w[-.])\\n  (?=\\w)", "");
        for (var flag = FLAG.matcher(column.replaceAll("\\n  (?=[<\\[])", " ")); flag.find(); ) {
            out.println(tool + " --" + flag.group(1) + (flag.group(2) == null ? "" : "="));
        }
    }
}
