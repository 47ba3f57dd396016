import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import org.pumice.LlmModule;
import org.pumice.LlmModule.FinishReason;
import org.pumice.Module;
import org.pumice.Options;
import org.pumice.PumiceException;

/** Takes the descriptor, the offset and the length of a packed language model with a context of 600. */
public final class LlmModuleTest {
  private static final long[] PROMPT = {5, 17, 3};

  public static void main(String[] words) {
    Options options = new Options().device("reference");
    int descriptor = Integer.parseInt(words[0]);
    long offset = Long.parseLong(words[1]), length = Long.parseLong(words[2]);
    refuses(PumiceException.class, "cannot map", () -> Module.load(descriptor, offset, length + 9, options));
    Module asset = Module.load(descriptor, offset, length, options);
    asset.save("copy.pumice", Collections.singletonMap("notes", new byte[] {0, -1}));
    List<Long> answer = generates(new LlmModule(asset, 0));

    Module copy = Module.load("copy.pumice", options);
    same(copy.getAttachment("notes"), new byte[] {0, -1});
    same(copy.getAttachmentNames().size(), 5);
    same(generates(new LlmModule(copy, 0)), answer);
  }

  private static List<Long> generates(LlmModule module) {
    same(module.load(), 0);
    same(module.getContextLength(), 600L);
    same(module.getTokenizerJson().contains("ByteLevel") && module.getChatTemplate().contains("messages"), true);
    List<Long> whole = new ArrayList<>(), start = new ArrayList<>();
    same(module.generate(PROMPT, 8, whole::add), FinishReason.LENGTH);
    same(whole.size(), 5);

    refuses(IllegalStateException.class, "callback", () -> module.generate(PROMPT, token -> module.close()));
    refuses(PumiceException.class, "context holds 600", () -> module.generate(new long[601], start::add));
    same(module.generate(new long[600], start::add), FinishReason.CONTEXT_FULL);
    module.resetContext();
    same(module.generate(PROMPT, token -> {
      if (start.add(token) && start.size() == 2)
        module.stop();
    }), FinishReason.STOPPED);
    same(start, whole.subList(0, 2));

    module.close();
    module.stop();
    refuses(IllegalStateException.class, "closed", () -> module.generate(PROMPT, start::add));
    return whole;
  }

  private static void same(Object actual, Object expected) {
    if (!Objects.deepEquals(actual, expected))
      throw new AssertionError(Arrays.deepToString(new Object[] {actual, expected}));
  }

  private static void refuses(Class<? extends RuntimeException> type, String cause, Runnable action) {
    try {
      action.run();
    } catch (RuntimeException error) {
      if (type.cast(error).getMessage().contains(cause))
        return;
      throw error;
    }
    throw new AssertionError("no " + type);
  }
}
