// The counter-based generator Threefry-2x32-20, of Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3" (2011).
#pragma once

#include <array>
#include <cstdint>

namespace pumice {

/// `Word` is `uint32_t`, or a shader's.
template <class Word>
std::array<Word, 2> threefry(const std::array<Word, 2>& key, const std::array<Word, 2>& counter) {
  constexpr std::array<uint32_t, 8> rotations{13, 15, 26, 6, 17, 29, 16, 24};
  const std::array<Word, 3> keys{key[0], key[1], key[0] ^ key[1] ^ 0x1bd11bdaU};
  Word a = counter[0] + keys[0];
  Word b = counter[1] + keys[1];
  for (uint32_t round = 0; round < 20; ++round) {
    const uint32_t rotation = rotations.at(round % 8);
    a = a + b;
    b = ((b << rotation) | (b >> (32 - rotation))) ^ a;
    if (round % 4 != 3) continue;
    const uint32_t injection = round / 4 + 1;
    a = a + keys.at(injection % 3);
    b = b + keys.at((injection + 1) % 3) + injection;
  }
  return {a, b};
}

}  // namespace pumice
