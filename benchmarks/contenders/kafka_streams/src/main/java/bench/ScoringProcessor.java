package bench;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.streams.processor.api.FixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import tools.jackson.core.StreamReadFeature;
import tools.jackson.databind.json.JsonMapper;

/**
 * Streams each record's JSON into a reused off-heap tensor, and forwards an alert for a score above
 * the threshold.
 *
 * <p>It scores one record per call. Kafka Streams commits a record's offset once {@code process}
 * has returned, so a batch would be exactly-once only in a state store with a changelog.
 */
final class ScoringProcessor implements FixedKeyProcessor<byte[], byte[], byte[]> {
  private static final String ID_FIELD = "transaction_id";
  private static final JsonMapper JSON =
      JsonMapper.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build();

  private final Model model;
  private final Map<String, Integer> featureIndexes = new HashMap<>();
  private final FloatBuffer features;
  private final FloatBuffer score = allocateFloats(1);
  private Map<String, OnnxTensor> inputs;
  private Map<String, OnnxTensor> outputs;
  private FixedKeyProcessorContext<byte[], byte[]> context;

  ScoringProcessor(Model model) {
    this.model = model;
    model.features().forEach(name -> featureIndexes.put(name, featureIndexes.size()));
    features = allocateFloats(featureIndexes.size());
  }

  @Override
  public void init(FixedKeyProcessorContext<byte[], byte[]> context) {
    this.context = context;
    inputs = Map.of("features", wrapBuffer(features, 1, features.capacity()));
    outputs = Map.of("score", wrapBuffer(score, 1));
  }

  @Override
  public void process(FixedKeyRecord<byte[], byte[]> record) {
    var transactionId = decodeTransaction(record.value());
    try {
      model.session().run(inputs, outputs).close();
    } catch (OrtException error) {
      throw new IllegalStateException("Inference failed", error);
    }
    if (score.get(0) > model.threshold()) {
      var alert = Map.of(ID_FIELD, transactionId, "score", score.get(0));
      context.forward(record.withValue(JSON.writeValueAsBytes(alert)));
    }
  }

  @Override
  public void close() {
    inputs.values().forEach(OnnxTensor::close);
    outputs.values().forEach(OnnxTensor::close);
  }

  /** Fills {@code features}, and returns the transaction's identifier. */
  private String decodeTransaction(byte[] value) {
    String transactionId = null;
    int featureCount = 0;
    try (var parser = JSON.createParser(value)) {
      parser.nextToken();
      for (var name = parser.nextName(); name != null; name = parser.nextName()) {
        parser.nextToken();
        if (featureIndexes.get(name) instanceof Integer index) {
          features.put(index, (float) parser.getDoubleValue());
          featureCount++;
        } else if (name.equals(ID_FIELD)) {
          transactionId = parser.getString();
        } else {
          parser.skipChildren();
        }
      }
    }
    if (transactionId == null || featureCount != features.capacity()) {
      throw new IllegalArgumentException("The record lacks a feature or " + ID_FIELD);
    }
    return transactionId;
  }

  private static FloatBuffer allocateFloats(int count) {
    var bytes = ByteBuffer.allocateDirect(count * Float.BYTES);
    return bytes.order(ByteOrder.nativeOrder()).asFloatBuffer();
  }

  /** A tensor on a direct buffer shares its memory. */
  private static OnnxTensor wrapBuffer(FloatBuffer buffer, long... shape) {
    try {
      return OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), buffer, shape);
    } catch (OrtException error) {
      throw new IllegalStateException("Tensor creation failed", error);
    }
  }
}
