package bench;

import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** Kafka Streams with ONNX Runtime, exactly-once, on one stream thread. */
public final class Main {
  private Main() {}

  static void main() throws Exception {
    var model = Model.load(getSetting("MODEL"));
    var builder = new StreamsBuilder();
    builder
        .stream(getSetting("INPUT_TOPIC"), Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .processValues(() -> new ScoringProcessor(model))
        .to(getSetting("ALERTS_TOPIC"), Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));
    var config =
        new StreamsConfig(
            Map.of(
                StreamsConfig.APPLICATION_ID_CONFIG, getSetting("GROUP"),
                StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, getSetting("BOOTSTRAP_SERVERS"),
                StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2,
                StreamsConfig.consumerPrefix(ConsumerConfig.RECEIVE_BUFFER_CONFIG), -1));
    var streams = new KafkaStreams(builder.build(), config);
    streams.setStateListener(
        (state, _) -> {
          if (state == KafkaStreams.State.ERROR) {
            System.exit(1);
          }
        });
    streams.start();
  }

  private static String getSetting(String name) {
    return System.getenv("FRAUDSTREAM_" + name);
  }
}
