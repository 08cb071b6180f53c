import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.processor.StateRestoreListener;

/** Counts the words of topic "lines" into topic "counts". Its arguments are properties, as key=value. */
public class WordCount {
    public static void main(String[] arguments) {
        Properties properties = new Properties();
        properties.put("default.key.serde", Serdes.StringSerde.class);
        properties.put("default.value.serde", Serdes.StringSerde.class);
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            properties.put(pair[0], pair[1]);
        }

        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream("lines")
                .flatMapValues(line -> Arrays.asList(line.split(" ")))
                .groupBy((key, word) -> word)
                .count(Materialized.as("tally"))
                .toStream()
                .mapValues(count -> count.toString())
                .to("counts");

        KafkaStreams streams = new KafkaStreams(builder.build(), properties);
        streams.setGlobalStateRestoreListener(new RestoreReport());
        streams.start();
    }

    static class RestoreReport implements StateRestoreListener {
        public void onRestoreStart(TopicPartition partition, String store, long start, long end) {}

        public void onBatchRestored(TopicPartition partition, String store, long end, long records) {}

        public void onRestoreEnd(TopicPartition partition, String store, long records) {
            System.out.println("restored " + records + " records");
        }
    }
}
