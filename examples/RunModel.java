import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import org.pumice.EValue;
import org.pumice.Module;
import org.pumice.Options;
import org.pumice.PumiceException;
import org.pumice.Tensor;

/** Runs a model on one float array from a file of raw elements, and writes its first output likewise. */
public final class RunModel {
  public static void main(String[] words) throws IOException {
    if (words.length != 4 && words.length != 5) {
      System.err.println("usage: RunModel MODEL INPUT.raw 1x3x504x1008 OUTPUT.raw [MEMORY_LIMIT_IN_BYTES]");
      System.exit(2);
    }
    ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(Paths.get(words[1]))).order(ByteOrder.LITTLE_ENDIAN);
    float[] pixels = new float[bytes.capacity() / Float.BYTES];
    bytes.asFloatBuffer().get(pixels);
    long[] shape = Arrays.stream(words[2].split("x")).mapToLong(Long::parseLong).toArray();
    Options options = new Options().memoryLimit(words.length == 5 ? Long.parseLong(words[4]) : 0);

    try (Module module = Module.load(words[0], options)) {
      Tensor output = module.forward(EValue.from(Tensor.fromBlob(pixels, shape)))[0].toTensor();
      float[] values = output.getDataAsFloatArray();

      ByteBuffer result = ByteBuffer.allocate(values.length * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
      result.asFloatBuffer().put(values);
      Files.write(Paths.get(words[3]), result.array());
      System.out.println(output + " from " + module.getDeviceName());
    } catch (PumiceException error) {
      System.err.println(error.getKind() + ": " + error.getMessage());
      System.exit(1);
    }
  }
}
