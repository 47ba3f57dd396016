// Runs a model with one input on a .npy file, and prints the position and value of the first output's largest element.
#include <algorithm>
#include <iostream>

#include "pumice/model.h"
#include "pumice/npy.h"

int main(int count, char** words) {
  if (count != 3) {
    std::cerr << "usage: run_model MODEL INPUT.npy\n";
    return 2;
  }
  try {
    pumice::Model model = pumice::Model::load(words[1]);
    const std::vector<pumice::Tensor> outputs = model.run({pumice::read_npy(words[2])});
    const std::span<const float> scores = outputs.at(0).elements<float>();
    const auto best = std::max_element(scores.begin(), scores.end());
    std::cout << best - scores.begin() << ' ' << *best << '\n';
  } catch (const pumice::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
