# The native code finds this class's members by name.
-keep class org.pumice.Native { *; }
