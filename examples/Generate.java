import java.util.Arrays;
import org.pumice.LlmGenerationConfig;
import org.pumice.LlmModule;
import org.pumice.PumiceException;

/**
 * Continues the given tokens with a packed language model, and prints the new ones. An app would give {@code
 * getTokenizerJson()} to its tokenizer library, and show text.
 */
public final class Generate {
  public static void main(String[] words) {
    if (words.length < 2) {
      System.err.println("usage: Generate MODEL.pumice TOKEN...");
      System.exit(2);
    }
    long[] prompt = Arrays.stream(words).skip(1).mapToLong(Long::parseLong).toArray();
    LlmGenerationConfig config =
        LlmGenerationConfig.create().maxNewTokens(20).temperature(0.7f).topP(0.9f).seed(1).build();

    try (LlmModule module = new LlmModule(words[0])) {
      LlmModule.FinishReason reason = module.generate(prompt, config, token -> System.out.print(token + " "));
      System.out.println("(" + reason + ")");
    } catch (PumiceException error) {
      System.err.println(error.getKind() + ": " + error.getMessage());
      System.exit(1);
    }
  }
}
