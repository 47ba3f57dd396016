package org.pumice;

import java.math.BigInteger;
import java.util.ArrayList;
import java.util.List;

/** How {@link Module#load(String, Options)} chooses a device and compiles. Each setter returns this object. */
public final class Options {
  final List<String> forDevice = new ArrayList<>();
  final List<String> forModel = new ArrayList<>();
  String method;
  Module neighbour;

  /** An index, a part of a name, or "reference" for the CPU interpreter. The default is the most capable GPU. */
  public Options device(String device) { return add(forDevice, "device", device); }

  /** Uses the device that another module has open, so that {@link DeviceTensor}s can pass between the two. */
  public Options sameDeviceAs(Module other) {
    neighbour = other;
    return this;
  }

  /** Runs the plans of another GPU, such as "mali-g610", or "android-baseline" for the weakest Android devices. */
  public Options emulate(String profile) { return add(forDevice, "emulate", profile); }

  /** Plans for a GPU that is not here. Loading then tells whether the model fits it, and running throws. */
  public Options target(String gpu) { return add(forDevice, "target", gpu); }

  /**
   * Keeps compiled kernels for later loads. Android has no default, so pass {@code context.getCacheDir().getPath()}.
   */
  public Options cacheDir(String folder) { return add(forDevice, "cache_dir", folder); }

  /** "fp32", the default, or "fp16". */
  public Options precision(String precision) { return add(forModel, "precision", precision); }

  /** "int8" or "int4" rounds the large weights at load, which changes the results. The default is "original". */
  public Options weights(String weights) { return add(forModel, "weights", weights); }

  /** At fp16, exempts a module whose values overflow it. It may be repeated. */
  public Options keepFp32(String module) { return add(forModel, "keep_fp32", module); }

  /** A .ptd file that holds weights of the .pte file. It may be repeated. */
  public Options dataFile(String path) { return add(forModel, "data_file", path); }

  /** The most bytes of device memory for each method. */
  public Options memoryLimit(long bytes) { return add(forModel, "memory_limit", Long.toString(bytes)); }

  /** Decides the model's random numbers, as an unsigned number. The default is 0. */
  public Options seed(long seed) { return add(forModel, "seed", unsigned(seed)); }

  /** The longest wait for one submission to the device. */
  public Options timeoutMillis(long time) { return add(forModel, "timeout_ms", Long.toString(time)); }

  /** The method that is compiled at load and that {@link Module#forward} runs, in place of "forward". */
  public Options method(String name) {
    method = name;
    return this;
  }

  static String unsigned(long number) { return new BigInteger(Long.toHexString(number), 16).toString(); }

  private Options add(List<String> words, String name, String value) {
    words.add(name + "=" + value);
    return this;
  }
}
