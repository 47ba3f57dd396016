#pragma once

/// Marks what the shared library exports. All else is hidden.
#if !defined(_WIN32)
#define PUMICE_API __attribute__((visibility("default")))
#elif defined(PUMICE_BUILDING_LIBRARY)
#define PUMICE_API __declspec(dllexport)
#else
#define PUMICE_API
#endif
