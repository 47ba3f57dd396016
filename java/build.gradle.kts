// An Android library module. The app's build gives the plugin's version, 8.0 or later.
plugins { id("com.android.library") }

android {
    namespace = "org.pumice"
    compileSdk = 34
    ndkVersion = "27.2.12479018"

    defaultConfig {
        // Android 9 is the first with Vulkan 1.1.
        minSdk = 28
        consumerProguardFiles("consumer-rules.pro")
        ndk { abiFilters += listOf("arm64-v8a", "x86_64") }
        externalNativeBuild {
            cmake {
                // A debug build of the engine would load models many times slower.
                arguments += listOf(
                    "-DCMAKE_BUILD_TYPE=Release",
                    "-DANDROID_SUPPORT_FLEXIBLE_PAGE_SIZES=ON",
                    "-DPUMICE_BUILD_JAVA=ON",
                )
                targets += "pumice_jni"
            }
        }
    }

    externalNativeBuild {
        cmake {
            path = file("../CMakeLists.txt")
            version = "3.25.0+"
        }
    }
}
