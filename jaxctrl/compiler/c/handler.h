/* The entry from XLA's foreign function interface. It shares the tiles out among XLA's threads.
 *
 * Before this come `run_tile`, PORTS, BATCHES and SCRATCH. The last operand holds the loop's length,
 * the number of workers and the size of each batch. The last result is memory to work in: a `Job`,
 * and then SCRATCH bytes for each worker.
 */
#include "xla/ffi/api/c_api.h"

typedef struct {
  void *ports[PORTS];
  const XLA_FFI_Api *api;
  XLA_FFI_Future *future;
  char *scratch;
  i64 cases, next_case, started, running;
} Job;
_Static_assert(sizeof(Job) + 128 <= JOB_BYTES, "the job and two alignments must fit");

static char *aligned(void *address) { return (char *)address + (-(uintptr_t)address & 63); }

static void work(void *data) {
  Job *job = data;
  char *scratch = job->scratch + SCRATCH * __atomic_fetch_add(&job->started, 1, __ATOMIC_RELAXED);
  /* The last tile overlaps the one before it, so that it is full. */
  const i64 last = job->cases > LANES ? job->cases - LANES : 0;
  for (i64 first; (first = __atomic_fetch_add(&job->next_case, LANES, __ATOMIC_RELAXED)) < job->cases;)
    run_tile(job->ports, scratch, first < last ? first : last, job->cases);
  if (__atomic_sub_fetch(&job->running, 1, __ATOMIC_ACQ_REL) == 0 && job->future) {
    XLA_FFI_Future_SetAvailable_Args done = {XLA_FFI_Future_SetAvailable_Args_STRUCT_SIZE, 0, job->future};
    job->api->XLA_FFI_Future_SetAvailable(&done);
  }
}

static int succeeded(const XLA_FFI_Api *api, XLA_FFI_Error *error) {
  XLA_FFI_Error_Destroy_Args ignored = {XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, 0, error};
  if (error) api->XLA_FFI_Error_Destroy(&ignored);
  return !error;
}

#ifdef WITHOUT_RUNTIME
/* Zig 0.16 asks for the first name, and later ones for the second. */
int _DllMainCRTStartup(void *library, unsigned reason, void *reserved) { return 1; }
int DllMainCRTStartup(void *library, unsigned reason, void *reserved) { return 1; }
#endif

#ifdef _WIN32
__declspec(dllexport)
#endif
XLA_FFI_Error *handler(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *about = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    about->api_version.major_version = XLA_FFI_API_MAJOR;
    about->api_version.minor_version = XLA_FFI_API_MINOR;
    about->traits = 0;
    return 0;
  }
  const XLA_FFI_Api *api = frame->api;
  const i64 operands = frame->args.size;
  Job *job = (Job *)aligned(((XLA_FFI_Buffer *)frame->rets.rets[PORTS - operands])->data);
  for (i64 port = 0; port < PORTS; port++) {
    void *buffer = port < operands ? frame->args.args[port] : frame->rets.rets[port - operands];
    job->ports[port] = ((XLA_FFI_Buffer *)buffer)->data;
  }
  const i32 *sizes = job->ports[operands - 1];
  job->api = api, job->future = 0, job->scratch = aligned(job + 1);
  job->cases = 1, job->next_case = job->started = 0, job->running = 1;
  for (int batch = 0; batch < BATCHES; batch++) job->cases *= sizes[2 + batch];

  XLA_FFI_Future_Create_Args promised = {XLA_FFI_Future_Create_Args_STRUCT_SIZE, 0, 0};
  if (sizes[1] > 1 && succeeded(api, api->XLA_FFI_Future_Create(&promised))) {
    frame->future = job->future = promised.future;
    job->running = sizes[1];
    XLA_FFI_ThreadPool_Schedule_Args task = {XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, 0, frame->ctx, work, job};
    for (int helper = 1; helper < sizes[1]; helper++)
      if (!succeeded(api, api->XLA_FFI_ThreadPool_Schedule(&task)))
        __atomic_sub_fetch(&job->running, 1, __ATOMIC_RELAXED);
  }
  work(job);
  return 0;
}
