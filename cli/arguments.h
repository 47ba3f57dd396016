// The command line, as plain data.
#pragma once

#include <string>
#include <vector>

#include "status.h"

namespace pumice::cli {

struct Arguments {
  std::string model;
  std::string device, emulate, target, method, memory_limit, cache_dir, weights;
  std::string precision;
  std::vector<std::string> inputs, shapes, keep_fp32, data_files;
  std::string seed = "0";
  double timeout_seconds = 0;
  bool no_cache = false, tune = false, validate = false, verbose = false, json = false;

  std::string output;       ///< run, bench and pack
  bool dispatches = false;  ///< inspect
  std::string dump;
  double seconds = 1;  ///< bench
  double warmup_seconds = 1;
  bool zero_copy = false;
  int repeat = 20;    ///< profile and check
  std::string trace;  ///< profile
  bool fix = false;   ///< check
  std::string save_case;
  double calibration_seconds = 50;
  std::vector<std::string> attachments, methods;  ///< pack
};

Status run(const Arguments& arguments);
Status check(const Arguments& arguments);
Status inspect(const Arguments& arguments);
Status bench(const Arguments& arguments);
Status profile(const Arguments& arguments);
Status pack(const Arguments& arguments);
/// Hands the words from "chat" on to the Python package, and returns only by throwing.
void chat(char** words);
Status devices(const Arguments& arguments);
Status calibrate(const Arguments& arguments);

}  // namespace pumice::cli
