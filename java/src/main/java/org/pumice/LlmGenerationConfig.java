package org.pumice;

import java.util.ArrayList;
import java.util.List;

/** How {@link LlmModule} chooses tokens. The penalty, the temperature, top-k and top-p apply in that order. */
public final class LlmGenerationConfig {
  final List<String> words;

  private LlmGenerationConfig(List<String> words) { this.words = new ArrayList<>(words); }

  public static Builder create() { return new Builder(); }

  public static final class Builder {
    private final List<String> words = new ArrayList<>();

    private Builder() {}

    /** The default is 256. */
    public Builder maxNewTokens(int count) { return add("max_new_tokens=" + count); }

    /** 0 always takes the likeliest token. The default is the module's. */
    public Builder temperature(float temperature) { return add("temperature=" + temperature); }

    /** Draws from so many of the likeliest tokens. The default, 0, means all. */
    public Builder topK(int count) { return add("top_k=" + count); }

    /** Draws from the fewest of the likeliest tokens that together have this probability. */
    public Builder topP(float probability) { return add("top_p=" + probability); }

    /** Above 1, it makes the tokens of the prompt and of the answer less likely. */
    public Builder repetitionPenalty(float penalty) { return add("repetition_penalty=" + penalty); }

    /** An unsigned number. The default is 0. */
    public Builder seed(long seed) { return add("seed=" + Options.unsigned(seed)); }

    public LlmGenerationConfig build() { return new LlmGenerationConfig(words); }

    private Builder add(String word) {
      words.add(word);
      return this;
    }
  }
}
