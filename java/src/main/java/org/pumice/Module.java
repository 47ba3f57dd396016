package org.pumice;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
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

  /** Loads the file's first model. */
  private interface Source {
    long load(long device, byte[] options);
  }

  private Source source;
  private final List<String> options;
  private final String mainMethod;
  private final Map<String, Long> models = new HashMap<>();
  private ByteBuffer contents;
  private long device;

  private Module(Source source, ByteBuffer contents, Options options) {
    this.source = source;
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
    byte[] encoded = Native.encode(path);
    return new Module(new Source() {
      @Override
      public long load(long device, byte[] words) {
        return Native.loadFile(device, encoded, words);
      }
    }, null, options);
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
    ByteBuffer file = contents.slice();
    return new Module(new Source() {
      @Override
      public long load(long device, byte[] words) {
        return Native.loadBuffer(device, file, words);
      }
    }, file, options);
  }

  /**
   * Maps a part of an open file, as an {@code AssetFileDescriptor} describes an uncompressed asset. The descriptor may
   * be closed once a method is compiled, which this does for "forward" or for {@link Options#method}.
   */
  public static Module load(int descriptor, long offset, long length, Options options) {
    return new Module(new Source() {
      @Override
      public long load(long device, byte[] words) {
        return Native.loadDescriptor(device, descriptor, offset, length, words);
      }
    }, null, options);
  }

  /** Writes a packed file, which loads on any device with this module's precision and weights. */
  public void save(String path) { save(path, new HashMap<String, byte[]>()); }

  /** The same with more attachments, by name. */
  public synchronized void save(String path, Map<String, byte[]> attachments) {
    List<String> names = new ArrayList<>(attachments.keySet());
    byte[][] contents = new byte[names.size()][];
    for (int i = 0; i < contents.length; ++i)
      contents[i] = Objects.requireNonNull(attachments.get(names.get(i)), "an attachment is null");
    Native.save(anyModel(), Native.encode(path), Native.encode(names), contents);
  }

  /** Of a packed file; others have none. */
  public synchronized List<String> getAttachmentNames() {
    List<String> names = new ArrayList<>();
    for (byte[] name; (name = Native.attachmentName(anyModel(), names.size())) != null;) names.add(Native.decode(name));
    return names;
  }

  public synchronized byte[] getAttachment(String name) { return Native.attachment(anyModel(), Native.encode(name)); }

  /** Runs the method "forward", or the one that {@link Options#method} names. */
  public EValue[] forward(EValue... inputs) { return execute(mainMethod, inputs); }

  /** The same as {@link #forward}, with each input given by its name. */
  public synchronized EValue[] forwardNamed(Map<String, EValue> inputs) {
    Map<Integer, EValue> ordered = new TreeMap<>();
    for (Map.Entry<String, EValue> input : inputs.entrySet()) {
      byte[] name = Native.encode(input.getKey());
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
    source = null;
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

  synchronized long createGenerator() { return Native.createGenerator(model(mainMethod)); }

  private long anyModel() {
    if (models.containsKey(mainMethod))
      return model(mainMethod);
    return model(models.isEmpty() ? "" : models.keySet().iterator().next());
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
      return Native.loadMethod(models.values().iterator().next(), Native.encode(name));
    List<String> words = new ArrayList<>(options);
    words.add("method=" + name);
    return source.load(device, Native.encode(words));
  }
}
