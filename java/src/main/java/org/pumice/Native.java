package org.pumice;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.List;

/** Both directions of the bridge to the C interface. Text crosses as bytes, since JNI's strings are not true UTF-8. */
final class Native {
  static { System.loadLibrary("pumice_jni"); }

  private Native() {}

  // Each of the options ends with a zero byte.
  static native long openDevice(byte[] options);
  static native long shareDevice(long device);
  static native byte[] deviceName(long device);
  static native byte[] calibrate(long device, byte[] options, int[] passed);
  static native void freeDevice(long device);

  static native long loadFile(long device, byte[] path, byte[] options);
  static native long loadBuffer(long device, ByteBuffer file, byte[] options);
  static native long loadDescriptor(long device, int descriptor, long offset, long size, byte[] options);
  static native void save(long model, byte[] path, byte[] names, byte[][] attachments);
  static native byte[] attachment(long model, byte[] name);
  /** Null after the last. */
  static native byte[] attachmentName(long model, int position);
  static native long loadMethod(long model, byte[] name);
  static native void run(long model, int[] dtypes, long[][] shapes, Buffer[] inputs, List<EValue> outputs);
  static native int inputPosition(long model, byte[] name);
  static native void reset(long model);
  static native void prepare(long model, long[][] shapes);
  static native void freeModel(long model);

  static native long allocateTensor(long device, int dtype, long[] shape, int residence);
  static native int dtypeOf(long tensor);
  static native long[] shapeOf(long tensor);
  /** The tensor's own memory; null if it is empty or not mapped. */
  static native ByteBuffer elementsOf(long tensor);
  static native void upload(long tensor, int dtype, long[] shape, Buffer elements);
  static native void download(long tensor, List<EValue> into);
  static native void freeTensor(long tensor);

  /** The outputs, and then the binding. */
  static native long[] bind(long model, long[] inputs, int residence);
  static native void start(long binding);
  static native boolean isDone(long binding);
  static native void await(long binding);
  static native long[] outputShape(long binding, int position, int rank);
  static native void freeBinding(long binding);

  static native long createGenerator(long model);
  static native int generate(long generator, long[] prompt, byte[] options, LlmCallback callback);
  static native void stopGenerator(long generator);
  static native void resetGenerator(long generator);
  static native long contextLength(long generator);
  static native void freeGenerator(long generator);

  static byte[] encode(String word) { return encode(Collections.singletonList(word)); }

  static byte[] encode(List<String> words) {
    StringBuilder all = new StringBuilder();
    for (String word : words) {
      if (word.indexOf('\0') >= 0)
        throw new IllegalArgumentException("a path or option holds a zero character");
      all.append(word).append('\0');
    }
    return all.toString().getBytes(StandardCharsets.UTF_8);
  }

  static String decode(byte[] text) { return new String(text, StandardCharsets.UTF_8); }

  /** Called by the native code. */
  private static void fail(int status, byte[] message) {
    throw new PumiceException(PumiceException.Kind.values()[status - 1], decode(message));
  }

  /** Called by the native code, whose memory {@code elements} shows only during the call. */
  private static void addOutput(List<EValue> outputs, int dtype, long[] shape, ByteBuffer elements, boolean isScalar) {
    Tensor tensor = Tensor.copyOf(elements, shape, DType.values()[dtype]);
    outputs.add(isScalar ? EValue.fromScalar(tensor) : EValue.from(tensor));
  }
}
