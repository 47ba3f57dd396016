// Runs a model with one input on a .npy file, and prints the position of the first output's largest element.
#include <algorithm>
#include <iostream>

#include "pumice/model.h"
#include "pumice/npy.h"

int main(int count, char** words) {
  if (count != 3) {
    std::cerr << "usage: run_model MODEL.pt2 INPUT.npy\n";
    return 2;
  }
  try {
    pumice::Model model = pumice::Model::load(words[1], {.precision = pumice::Precision::fp16});
    const std::vector<pumice::Tensor> outputs = model.run({pumice::read_npy(words[2])});
    const std::span<const float> scores = outputs.at(0).elements<float>();
    std::cout << std::max_element(scores.begin(), scores.end()) - scores.begin() << '\n';
  } catch (const pumice::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
