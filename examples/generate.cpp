// Continues the tokens on the standard input with a packed language model, and prints the new ones. An app would give
// `model.attachment("tokenizer.json")` to its tokenizer library, and show text.
#include <iostream>
#include <iterator>

#include "pumice/generator.h"

int main(int count, char** words) {
  if (count != 2) {
    std::cerr << "usage: echo 1 4093 198 | generate MODEL.pumice\n";
    return 2;
  }
  try {
    const std::vector<int64_t> prompt(std::istream_iterator<int64_t>(std::cin), {});
    pumice::Generator generator(pumice::Model::load(words[1]));
    const pumice::GenerationOptions options{.max_new_tokens = 20, .temperature = 0.7, .top_p = 0.9, .seed = 1};
    const pumice::FinishReason reason = generator.generate(prompt, options, [](int64_t token) {
      std::cout << token << ' ' << std::flush;
      return true;
    });
    std::cout << '(' << name_of(reason) << ")\n";
  } catch (const pumice::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
