import java.io.IOException;
import java.nio.BufferOverflowException;
import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.stream.IntStream;
import org.pumice.Binding;
import org.pumice.Calibration;
import org.pumice.DType;
import org.pumice.DeviceTensor;
import org.pumice.EValue;
import org.pumice.Module;
import org.pumice.Options;
import org.pumice.PumiceException;
import org.pumice.PumiceException.Kind;
import org.pumice.Residence;
import org.pumice.Tensor;

/** Runs in the folder where tests/python/test_java.py exported its models. */
public final class ModuleTest {
  private static final long[] PAIR = {2};
  private static String device;

  public static void main(String[] words) throws IOException {
    device = words[0];
    everyDtypeCrossesBothWays();
    scalarsStateAndBuffersFromMemory();
    aFileNeedsNoForward(words[1]);
    methodsShareTheirPlannedState(words[2]);
    bindingsChainOnOneDevice();
    seedsComplexNumbersAndSizesFromData();
    anOnnxModelTakesInputsByName();
    errorsAreExceptions();
    tensorsCheckTheirArguments();
    tensorsFillBuffers();
    valuesHaveExecuTorchsByteForm();
    calibrationReports();
  }

  private static Options options() { return new Options().device(device).cacheDir(""); }

  private static void same(Object actual, Object expected) {
    if (!Objects.deepEquals(actual, expected))
      throw new AssertionError(Arrays.deepToString(new Object[] {actual, expected}));
  }

  private static <T extends RuntimeException> T thrown(Class<T> type, Runnable action) {
    try {
      action.run();
    } catch (RuntimeException error) {
      return type.cast(error);
    }
    throw new AssertionError("no " + type);
  }

  private static void everyDtypeCrossesBothWays() {
    Tensor[] inputs = {Tensor.fromBlob(new boolean[] {true, false}, PAIR),
        Tensor.fromBlobUnsigned(new byte[] {1, (byte) 200}, PAIR), Tensor.fromBlob(new byte[] {1, -2}, PAIR),
        Tensor.fromBlob(new int[] {1, -70000}, PAIR), Tensor.fromBlob(new long[] {1, 1L << 40}, PAIR),
        Tensor.fromBlob(new short[] {0x3e00, (short) 0xc000}, PAIR), Tensor.fromBlob(new double[] {0.5, -8}, PAIR)};
    try (Module module = Module.load("flip \ud83e\udea8.pt2", options())) {
      EValue[] outputs = module.forward(Arrays.stream(inputs).map(EValue::from).toArray(EValue[] ::new));
      same(outputs[0].toTensor().getDataAsBooleanArray(), new boolean[] {false, true});
      same(outputs[1].toTensor().getDataAsUnsignedByteArray(), new byte[] {(byte) 200, 1});
      same(outputs[2].toTensor().getDataAsByteArray(), new byte[] {-2, 1});
      same(outputs[3].toTensor().getDataAsIntArray(), new int[] {-70000, 1});
      same(outputs[4].toTensor().getDataAsLongArray(), new long[] {1L << 40, 1});
      same(outputs[5].toTensor().getDataAsFloatArray(), new float[] {-2, 1.5f});
      same(outputs[6].toTensor().getDataAsDoubleArray(), new double[] {-8, 0.5});
      same(outputs[7].toTensor().shape(), new long[] {0});
    }
  }

  private static void scalarsStateAndBuffersFromMemory() throws IOException {
    byte[] file = Files.readAllBytes(Paths.get("counter.pt2"));
    ByteBuffer contents = ByteBuffer.allocateDirect(file.length + 3).put(new byte[3]).put(file);
    contents.position(3);
    try (Module module = Module.load(contents, options())) {
      FloatBuffer buffer = Tensor.allocateFloatBuffer(2).put(1).put(2);
      EValue[] inputs = {EValue.from(Tensor.fromBlob(buffer, PAIR)), EValue.from(5)};
      EValue[] outputs = module.forward(inputs);
      same(outputs[0].toTensor().getDataAsFloatArray(), new float[] {5, 10});
      same(outputs[2].toInt(), 7L);
      buffer.put(0, 10);
      IntStream.range(0, 8).parallel().forEach(turn -> module.execute("forward", inputs));
      same(module.forward(inputs)[1].toTensor().getDataAsFloatArray(), new float[] {3 + 9 * 12});
      module.reset();
      same(module.forward(inputs)[1].toTensor().getDataAsFloatArray(), new float[] {12});
      same(outputs[1].toTensor().getDataAsFloatArray(), new float[] {3});
    }
  }

  private static void aFileNeedsNoForward(String path) {
    try (Module module = Module.load(path, options())) {
      same(module.execute("get_length")[0].toInt(), 7L);
      same(thrown(PumiceException.class, () -> module.forward()).getKind(), Kind.INVALID_ARGUMENT);
    }
  }

  private static void methodsShareTheirPlannedState(String path) {
    EValue x = EValue.from(Tensor.fromBlob(new float[] {1, 2}, PAIR));
    try (Module module = Module.load(path, options())) {
      module.execute("write", x);
      module.execute("add", x);
      same(module.execute("read", x)[0].toTensor().getDataAsFloatArray(), new float[] {2, 8});
      module.reset();
      same(module.execute("read", x)[0].toTensor().getDataAsFloatArray(), new float[] {0, 0});
    }
  }

  private static void tensorsFillBuffers() {
    FloatBuffer floats = FloatBuffer.allocate(7);
    for (DType dtype : new DType[] {DType.FLOAT, DType.HALF, DType.BFLOAT16})
      Tensor.ones(PAIR, dtype).copyDataInto(floats);
    thrown(BufferOverflowException.class, () -> Tensor.ones(PAIR, DType.HALF).copyDataInto(floats));
    same(floats.array(), new float[] {1, 1, 1, 1, 1, 1, 0});
    thrown(IllegalStateException.class, () -> Tensor.ones(PAIR, DType.INT32).copyDataInto(floats));
    same(Tensor.ones(PAIR, DType.INT64).getDataAsLongArray(), new long[] {1, 1});
    same(Tensor.ones(PAIR, DType.DOUBLE).getDataAsDoubleArray(), new double[] {1, 1});
  }

  private static void valuesHaveExecuTorchsByteForm() {
    byte[] bytes = {1, 3, 1, 0, 0, 0, 2, 0, 0, 1, 2, -1, -1, -1, -1};
    same(EValue.from(Tensor.fromBlob(new int[] {258, -1}, PAIR)).toByteArray(), bytes);
    same(EValue.fromByteArray(bytes).toTensor().getDataAsIntArray(), new int[] {258, -1});
    same(EValue.from("ab").toByteArray(), new byte[] {2, 0, 0, 0, 2, 'a', 'b'});
    for (DType dtype : DType.values()) {
      Tensor ones = Tensor.ones(PAIR, dtype);
      Tensor read = Tensor.fromByteArray(ones.toByteArray());
      same(read.dtype(), dtype);
      same(read.getData(), ones.getData());
    }
    for (EValue value : Arrays.asList(
             EValue.optionalNone(), EValue.from(true), EValue.from(-7), EValue.from(0.5), EValue.from("\u00e9")))
      same(EValue.fromByteArray(value.toByteArray()).toString(), value.toString());
    IntStream.range(0, bytes.length)
        .forEach(cut -> thrown(IllegalArgumentException.class, () -> EValue.fromByteArray(Arrays.copyOf(bytes, cut))));
  }

  private static void calibrationReports() {
    Calibration calibration = Calibration.run(options(), 1);
    same(calibration.passed(), true);
    same(calibration.report().contains("norm 197x768 fp16"), true);
  }

  private static void bindingsChainOnOneDevice() {
    Tensor result;
    try (Module first = Module.load("double.pt2", options());
         Module second = Module.load("double.pt2", new Options().sameDeviceAs(first));
         Module stranger = Module.load("double.pt2", options());
         DeviceTensor x = first.allocate(PAIR, DType.FLOAT, Residence.MAPPED);
         Binding once = first.bind("forward", Residence.DEVICE, x); Binding twice = second.bind(once.outputs())) {
      result = twice.outputs()[0].host();
      ((FloatBuffer) x.host().getData()).put(0, 1).put(1, -3);
      once.start();
      twice.run();
      same(twice.isDone(), true);
      same(result.getDataAsFloatArray(), new float[] {4, -12});
      DeviceTensor between = once.outputs()[0];
      same(between.download().getDataAsFloatArray(), new float[] {2, -6});
      between.upload(Tensor.fromBlob(new float[] {5, 7}, PAIR));
      twice.run();
      thrown(IllegalStateException.class, between::host);
      same(thrown(PumiceException.class, () -> stranger.bind(x)).getKind(), Kind.INVALID_ARGUMENT);
      same(thrown(PumiceException.class, () -> x.upload(Tensor.fromBlob(new int[2], PAIR))).getKind(),
          Kind.INVALID_ARGUMENT);
      x.close();
      thrown(IllegalStateException.class, () -> first.bind(x));
    }
    System.gc();
    Module.load("double.pt2", options()).close();
    same(result.getDataAsFloatArray(), new float[] {10, 14});
  }

  private static void seedsComplexNumbersAndSizesFromData() {
    Tensor x = Tensor.fromBlob(new float[] {-1, 3}, PAIR);
    try (Module module = Module.load("noise.pt2", options().seed(-1));
         Module other = Module.load("noise.pt2", new Options().sameDeviceAs(module));
         DeviceTensor input = module.allocate(PAIR, DType.FLOAT, Residence.MAPPED);
         Binding binding = module.bind(input)) {
      module.prepare();
      same(thrown(PumiceException.class, () -> module.prepare(new long[] {3})).getKind(), Kind.INVALID_ARGUMENT);
      EValue[] outputs = module.forward(EValue.from(x));
      same(outputs[1].toTensor().dtype(), DType.COMPLEX_FLOAT);
      same(thrown(PumiceException.class, () -> module.forwardNamed(Collections.singletonMap("y", EValue.from(x))))
               .getKind(),
          Kind.INVALID_ARGUMENT);
      same(outputs[1].toTensor().getDataAsFloatArray(), new float[] {-1, -2, 3, 6});
      float[] noise = outputs[0].toTensor().getDataAsFloatArray();
      same(Arrays.equals(other.forward(EValue.from(x))[0].toTensor().getDataAsFloatArray(), noise), false);
      module.reset();
      input.upload(x);
      binding.run();
      same(binding.outputs()[0].download().getDataAsFloatArray(), noise);
      same(binding.outputShape(2), new long[] {1});
      same(binding.outputs()[2].download().getDataAsFloatArray()[0], 3f);
    }
  }

  private static void anOnnxModelTakesInputsByName() {
    Map<String, EValue> inputs = new LinkedHashMap<>();
    inputs.put("b", EValue.from(Tensor.fromBlob(new float[] {1, 2}, PAIR)));
    inputs.put("a", EValue.from(Tensor.fromBlob(new float[] {5, 9}, PAIR)));
    try (Module module = Module.load("difference.onnx", options())) {
      same(module.forwardNamed(inputs)[0].toTensor().getDataAsFloatArray(), new float[] {4, 7});
    }
  }

  private static void errorsAreExceptions() {
    PumiceException missing = thrown(PumiceException.class, () -> Module.load("\ud83e\udea8.pt2", options()));
    same(missing.getKind(), Kind.INVALID_FILE);
    same(missing.getMessage().contains("\ud83e\udea8.pt2"), true);
    same(thrown(PumiceException.class, () -> Module.load("counter.pt2", options().precision("fp8"))).getKind(),
        Kind.INVALID_ARGUMENT);
    thrown(IllegalArgumentException.class, () -> Module.load("counter.pt2\0", options()));
    thrown(IllegalArgumentException.class, () -> Module.load(ByteBuffer.allocate(8), options()));

    Module module = Module.load("counter.pt2", options());
    EValue integers = EValue.from(Tensor.zeros(PAIR, DType.INT32));
    same(
        thrown(PumiceException.class, () -> module.forward(integers, EValue.from(2))).getKind(), Kind.INVALID_ARGUMENT);
    same(thrown(PumiceException.class, () -> module.forward()).getKind(), Kind.INVALID_ARGUMENT);
    same(thrown(PumiceException.class, () -> module.loadMethod("decode")).getKind(), Kind.INVALID_ARGUMENT);
    same(module.forward(EValue.from(Tensor.zeros(PAIR, DType.FLOAT)), EValue.from(2)).length, 3);
    module.destroy();
    module.destroy();
    thrown(IllegalStateException.class, () -> module.forward());
  }

  private static void tensorsCheckTheirArguments() {
    thrown(IllegalArgumentException.class, () -> Tensor.fromBlob(new float[3], PAIR));
    thrown(IllegalArgumentException.class, () -> Tensor.fromBlob(new float[2], new long[] {-1, -2}));
    thrown(IllegalArgumentException.class, () -> Tensor.fromBlob(new float[0], new long[] {1L << 32, 1L << 32}));
    thrown(IllegalArgumentException.class, () -> Tensor.fromBlob(FloatBuffer.allocate(2), PAIR));
    thrown(IllegalArgumentException.class, () -> Tensor.fromBlob(ByteBuffer.allocateDirect(8).asFloatBuffer(), PAIR));
    thrown(IllegalStateException.class, () -> Tensor.zeros(PAIR, DType.INT32).getDataAsFloatArray());
    thrown(IllegalStateException.class, () -> EValue.from(1.5).toTensor());
    same(Tensor.fromBlob(new short[] {1, (short) 0xfc00}, PAIR).getDataAsFloatArray(),
        new float[] {0x1p-24f, Float.NEGATIVE_INFINITY});
  }
}
