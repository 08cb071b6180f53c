import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** For each line "ADDRESS TOPIC PARTITIONS RECORDS", produces with the default settings, and prints the seconds. */
public class Produce {
    public static void main(String[] ignored) throws Exception {
        var value = new byte[1000];
        new Random(1).nextBytes(value);
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            var words = line.split(" ");
            int partitions = Integer.parseInt(words[2]), records = Integer.parseInt(words[3]);
            var failure = new AtomicReference<Exception>();
            var bytes = new ByteArraySerializer();
            try (var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", words[0]), bytes, bytes)) {
                producer.send(new ProducerRecord<>(words[1], 0, null, value)).get();
                long started = System.nanoTime();
                for (int number = 1; number < records; number++) {
                    producer.send(new ProducerRecord<>(words[1], number % partitions, null, value), (sent, error) -> {
                        if (error != null) failure.set(error);
                    });
                }
                producer.flush();
                if (failure.get() != null) throw failure.get();
                System.out.println((System.nanoTime() - started) / 1e9);
            }
        }
    }
}
