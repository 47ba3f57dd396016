// `pumice chat` needs a tokenizer and Jinja, so it is written in Python.
#ifdef _WIN32
#include <process.h>
#else
#include <unistd.h>
#endif

#include <cstdlib>

#include "session.h"

namespace pumice::cli {

void chat(char** words) {
  const char* given = std::getenv("PUMICE_PYTHON");
  std::string python = given != nullptr ? given : "python3", flag = "-m", package = "pumice";
  std::vector<char*> call{python.data(), flag.data(), package.data()};
  for (; *words != nullptr; ++words) call.push_back(*words);
  call.push_back(nullptr);
  execvp(call[0], call.data());
  refuse("chat needs the Python package, but {} cannot be run; PUMICE_PYTHON names another interpreter", python);
}

}  // namespace pumice::cli
