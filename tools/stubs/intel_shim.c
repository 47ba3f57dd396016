// Enough of libdrm and the i915 kernel driver for Mesa to open the Intel device $STUB_GPU_PCI_ID. Debian ships such a
// shim for the other vendors.
// The device's node is /dev/zero, so mapping a buffer gives fresh memory.
#define _GNU_SOURCE
#include <errno.h>
#include <i915_drm.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xf86drm.h>

static char* nodes[DRM_NODE_MAX] = {[DRM_NODE_RENDER] = "/dev/zero"};
static drmPciBusInfo bus = {0, 0, 2, 0};
static drmPciDeviceInfo pci = {.vendor_id = 0x8086};
static drmDevice device = {nodes, 1 << DRM_NODE_RENDER, DRM_BUS_PCI, {.pci = &bus}, {.pci = &pci}};
static drmVersion version = {1, 6, 0, 4, "i915", 0, "", 0, ""};

int drmGetDevice2(int fd, uint32_t flags, drmDevicePtr* out) {
  pci.device_id = strtol(getenv("STUB_GPU_PCI_ID"), NULL, 16);
  *out = &device;
  return 0;
}
int drmGetDevices2(uint32_t flags, drmDevicePtr out[], int most) { return out ? drmGetDevice2(0, 0, out) + 1 : 1; }
void drmFreeDevice(drmDevicePtr* unused) {}
void drmFreeDevices(drmDevicePtr unused[], int count) {}
drmVersionPtr drmGetVersion(int fd) { return &version; }
void drmFreeVersion(drmVersionPtr unused) {}

// Six subslices of 16 EUs, one render engine, and 8 GiB of system and of local memory.
static void answer(struct drm_i915_query_item* item) {
  static const struct {
    struct drm_i915_query_topology_info head;
    uint8_t masks[16];
  } topology = {{0, 1, 6, 16, 1, 1, 2, 2}, {1, 63, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255}};
  static const struct {
    struct drm_i915_query_engine_info head;
    struct drm_i915_engine_info render;
  } engines = {{1}};
  static const struct {
    struct drm_i915_query_memory_regions head;
    struct drm_i915_memory_region_info each[2];
  } regions = {{2}, {{{0}, 0, 8ULL << 30, 8ULL << 30}, {{1}, 0, 8ULL << 30, 8ULL << 30}}};
  const void* data = NULL;
  switch (item->query_id) {
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES:
      data = &topology, item->length = sizeof topology;
      break;
    case DRM_I915_QUERY_ENGINE_INFO:
      data = &engines, item->length = sizeof engines;
      break;
    case DRM_I915_QUERY_MEMORY_REGIONS:
      data = &regions, item->length = sizeof regions;
      break;
    default:
      item->length = -EINVAL;
  }
  if (data && item->data_ptr) memcpy((void*)item->data_ptr, data, item->length);
  // Only DG2 has local memory.
  if (data == &regions && item->data_ptr && pci.device_id >> 8 != 0x56) *(uint32_t*)item->data_ptr = 1;
}

int ioctl(int fd, unsigned long request, ...) {
  static uint32_t handles;
  va_list list;
  va_start(list, request);
  void* argument = va_arg(list, void*);
  va_end(list);
  if (_IOC_TYPE(request) != DRM_IOCTL_BASE) return syscall(SYS_ioctl, fd, request, argument);
  switch (_IOC_NR(request)) {
    case _IOC_NR(DRM_IOCTL_I915_GETPARAM):
      *((drm_i915_getparam_t*)argument)->value = 7;
      break;
    case _IOC_NR(DRM_IOCTL_GET_CAP):
      ((struct drm_get_cap*)argument)->value = 1;
      break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_MMAP_OFFSET):
      ((struct drm_i915_gem_mmap_offset*)argument)->offset = 0;
      break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_CREATE):
    case _IOC_NR(DRM_IOCTL_I915_GEM_CREATE_EXT):
      ((struct drm_i915_gem_create*)argument)->handle = ++handles;
      break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_CONTEXT_CREATE):
    case _IOC_NR(DRM_IOCTL_SYNCOBJ_CREATE):
      *(uint32_t*)argument = ++handles;
      break;
    case _IOC_NR(DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM):
      ((struct drm_i915_gem_context_param*)argument)->value = 1ULL << 48;
      break;
    case _IOC_NR(DRM_IOCTL_I915_QUERY):
      answer((void*)((struct drm_i915_query*)argument)->items_ptr);
      break;
    case DRM_COMMAND_END - 1:
      return errno = EINVAL, -1;
  }
  return 0;
}
