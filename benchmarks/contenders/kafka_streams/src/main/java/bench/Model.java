package bench;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.util.List;
import tools.jackson.databind.json.JsonMapper;

/** A session, with the feature names and the threshold from the model file's metadata. */
record Model(OrtSession session, List<String> features, double threshold) {
  static Model load(String path) throws OrtException {
    try (var options = new OrtSession.SessionOptions()) {
      options.setIntraOpNumThreads(1); // More threads only spin.
      options.setInterOpNumThreads(1);
      var session = OrtEnvironment.getEnvironment().createSession(path, options);
      var metadata =
          JsonMapper.shared().readTree(session.getMetadata().getCustomMetadata().get("fraudstream"));
      var features =
          metadata.get("features").valueStream().map(node -> node.get("name").asString()).toList();
      return new Model(session, features, metadata.get("threshold").asDouble());
    }
  }
}
