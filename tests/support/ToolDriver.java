import java.io.*;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's command-line tools one after another in one JVM, which saves seconds on each.
 * A request is a count and that many strings: stdin, the main class, its arguments.
 * The reply is the exit status, stdout and stderr. A string is a length and UTF-8 bytes.
 */
public class ToolDriver {
    private static final ByteArrayOutputStream out = new ByteArrayOutputStream();
    private static final ByteArrayOutputStream err = new ByteArrayOutputStream();
    private static final List<Runnable> shutdownHooks = new ArrayList<>();

    private static class Exited extends Error {}

    private record Ending(int status, byte[] out, byte[] err) {}

    private static Ending ending;

    public static void main(String[] ignored) throws Exception {
        var requests = new DataInputStream(System.in);
        var replies = new DataOutputStream(new BufferedOutputStream(System.out));
        System.setOut(new PrintStream(out, true, StandardCharsets.UTF_8));
        System.setErr(new PrintStream(err, true, StandardCharsets.UTF_8));
        Exit.setShutdownHookAdder((name, hook) -> shutdownHooks.add(hook));
        Exit.setExitProcedure((status, message) -> {
            end(status);
            throw new Exited();
        });
        try {
            serve(requests, replies);
        } catch (EOFException callerIsGone) {
            Runtime.getRuntime().halt(0);
        }
    }

    private static void serve(DataInputStream requests, DataOutputStream replies) throws Exception {
        while (true) {
            int count = requests.readInt();
            var strings = new String[count];
            for (int i = 0; i < count; i++) {
                strings[i] = new String(requests.readNBytes(requests.readInt()), StandardCharsets.UTF_8);
            }
            run(strings[0], strings[1], Arrays.copyOfRange(strings, 2, count));
            replies.writeInt(ending.status);
            for (byte[] stream : List.of(ending.out, ending.err)) {
                replies.writeInt(stream.length);
                replies.write(stream);
            }
            replies.flush();
        }
    }

    private static void run(String input, String mainClass, String[] arguments) throws Exception {
        out.reset();
        err.reset();
        shutdownHooks.clear();
        ending = null;
        System.setIn(new ByteArrayInputStream(input.getBytes(StandardCharsets.UTF_8)));
        try {
            Class.forName(mainClass).getMethod("main", String[].class).invoke(null, (Object) arguments);
            end(0);
        } catch (InvocationTargetException thrown) {
            thrown.getCause().printStackTrace();
            end(1);
        }
    }

    /** A real exit would stop the tool here, so whatever it goes on to do does not count. */
    private static void end(int status) {
        if (ending == null) {
            shutdownHooks.forEach(Runnable::run);
            ending = new Ending(status, out.toByteArray(), err.toByteArray());
        }
    }
}
