package org.pumice;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/**
 * A model on a Vulkan device, shaped like ExecuTorch's class of this name. Calls from several threads take turns.
 * Failures of the engine are {@link PumiceException}s.
 */
public final class Module implements AutoCloseable {
  // ExecuTorch's load modes. Pumice always maps the file.
  public static final int LOAD_MODE_FILE = 0;
  public static final int LOAD_MODE_MMAP = 1;
  public static final int LOAD_MODE_MMAP_USE_MLOCK = 2;
  public static final int LOAD_MODE_MMAP_USE_MLOCK_IGNORE_ERRORS = 3;

  private final String path;
  private final List<String> options;
  private final String mainMethod;
  private final Map<String, Long> models = new HashMap<>();
  private ByteBuffer contents;
  private long device;

  private Module(String path, ByteBuffer contents, Options options) {
    this.path = path;
    this.contents = contents;
    this.options = new ArrayList<>(options.forModel);
    mainMethod = options.method != null ? options.method : "forward";
    if (options.neighbour != null && !options.forDevice.isEmpty())
      throw new IllegalArgumentException("another module's device has its own device, emulate, target and cacheDir");
    device = options.neighbour != null ? options.neighbour.shareDevice()
                                       : Native.openDevice(Native.encode(options.forDevice));
    try {
      model(mainMethod);
    } catch (RuntimeException error) {
      // Such a file's methods are compiled when they are asked for.
      if (options.method == null && String.valueOf(error.getMessage()).contains("has no method 'forward'"))
        return;
      destroy();
      throw error;
    }
  }

  /** Loads a file and compiles its method "forward", which may take seconds. */
  public static Module load(String path) { return load(path, new Options()); }

  public static Module load(String path, Options options) {
    if (path == null)
      throw new NullPointerException("the path is null");
    return new Module(path, null, options);
  }

  /** For code written for ExecuTorch; the mode has no effect. */
  public static Module load(String path, int loadMode) { return load(path); }

  /** For code written for ExecuTorch; the mode and the number of threads have no effect. */
  public static Module load(String path, int loadMode, int threads) { return load(path); }

  /**
   * Loads the remaining bytes of a direct buffer, such as a mapped asset. They must not change until {@link #destroy}.
   */
  public static Module load(ByteBuffer contents, Options options) {
    if (!contents.isDirect())
      throw new IllegalArgumentException("the model's buffer must be direct");
    return new Module(null, contents.slice(), options);
  }

  /** Runs the method "forward", or the one that {@link Options#method} names. */
  public EValue[] forward(EValue... inputs) { return execute(mainMethod, inputs); }

  /** The same as {@link #forward}, with each input given by its name. */
  public synchronized EValue[] forwardNamed(Map<String, EValue> inputs) {
    Map<Integer, EValue> ordered = new TreeMap<>();
    for (Map.Entry<String, EValue> input : inputs.entrySet()) {
      byte[] name = Native.encode(Collections.singletonList(input.getKey()));
      ordered.put(Native.inputPosition(model(mainMethod), name), input.getValue());
    }
    return forward(ordered.values().toArray(new EValue[0]));
  }

  /**
   * Runs a method, and compiles it first if need be. Strings and Nones are fixed at export, and so left out both ways.
   */
  public synchronized EValue[] execute(String method, EValue... inputs) {
    List<Tensor> tensors = new ArrayList<>();
    for (EValue input : inputs) {
      if (!input.isNone() && !input.isString())
        tensors.add(input.asTensor());
    }
    int[] dtypes = new int[tensors.size()];
    long[][] shapes = new long[dtypes.length][];
    Buffer[] buffers = new Buffer[dtypes.length];
    for (int i = 0; i < dtypes.length; ++i) {
      dtypes[i] = tensors.get(i).dtype().ordinal();
      shapes[i] = tensors.get(i).shape();
      buffers[i] = tensors.get(i).getData();
    }
    List<EValue> outputs = new ArrayList<>();
    Native.run(model(method), dtypes, shapes, buffers, outputs);
    return outputs.toArray(new EValue[0]);
  }

  /** Zeros on this module's device, to {@link #bind}. */
  public synchronized DeviceTensor allocate(long[] shape, DType dtype, Residence residence) {
    requireOpen();
    return new DeviceTensor(Native.allocateTensor(device, dtype.ordinal(), shape, residence.ordinal()), residence);
  }

  /** Records a run of what {@link #forward} runs, with mapped outputs. */
  public Binding bind(DeviceTensor... inputs) { return bind(mainMethod, Residence.MAPPED, inputs); }

  /**
   * Records a run of a method on these tensors, which must be on this module's device. Numbers are 0-d tensors here.
   */
  public synchronized Binding bind(String method, Residence outputs, DeviceTensor... inputs) {
    return new Binding(model(method), contents, inputs, outputs);
  }

  /** Compiles a method ahead of its first run. It returns 0, which is ExecuTorch's code for success, or throws. */
  public synchronized int loadMethod(String method) {
    model(method);
    return 0;
  }

  /** {@link #prepareMethod} for what {@link #forward} runs. */
  public void prepare(long[]... shapes) { prepareMethod(mainMethod, shapes); }

  /**
   * Builds a method's kernels for inputs of these shapes now, so that no run waits for the driver's compiler. The sizes
   * of an input whose shape is null or missing are prepared over their exported ranges.
   */
  public synchronized void prepareMethod(String method, long[]... shapes) {
    Native.prepare(model(method), shapes != null ? shapes : new long[0][]);
  }

  /** Sets the mutable buffers of all methods back to their first values, and restarts their random numbers. */
  public synchronized void reset() {
    requireOpen();
    for (long model : models.values()) Native.reset(model);
  }

  public synchronized String getDeviceName() {
    requireOpen();
    return Native.decode(Native.deviceName(device));
  }

  /** Frees the device's memory now, and not when the garbage collector gets to it. Later calls throw. */
  public synchronized void destroy() {
    if (device == 0)
      return;
    for (long model : models.values()) Native.freeModel(model);
    models.clear();
    Native.freeDevice(device);
    device = 0;
    contents = null;
    DeviceTensor.freeUnreachable();
  }

  @Override
  public void close() {
    destroy();
  }

  // Android has java.lang.ref.Cleaner only from version 13.
  @Override
  @SuppressWarnings({"deprecation", "removal"})
  protected void finalize() {
    destroy();
  }

  private synchronized long shareDevice() {
    requireOpen();
    return Native.shareDevice(device);
  }

  private void requireOpen() {
    if (device == 0)
      throw new IllegalStateException("the module was destroyed");
  }

  private long model(String name) {
    requireOpen();
    if (!models.containsKey(name))
      models.put(name, compile(name));
    return models.get(name);
  }

  /** Later methods come from an earlier one, so that they share the state that the file says is shared. */
  private long compile(String name) {
    if (!models.isEmpty())
      return Native.loadMethod(models.values().iterator().next(), Native.encode(Collections.singletonList(name)));
    List<String> words = new ArrayList<>(options);
    words.add("method=" + name);
    byte[] encoded = Native.encode(words);
    return path != null ? Native.loadFile(device, Native.encode(Collections.singletonList(path)), encoded)
                        : Native.loadBuffer(device, contents, encoded);
  }
}
