// An imitation of libtpu: a PJRT plugin that has XLA's CPU plugin do the work, and around that
// behaves as libtpu is reported to. It shows how gotpu meets that behaviour, and nothing about a TPU.
//
//     gcc -shared -fPIC -o imitation.so imitation.c
//
// It always takes the process's signals. These variables decide the rest:
//
//     IMITATE_AROUND    the CPU plugin's file
//     IMITATE_KIND      the devices' kind, as "TPU v6 lite" or "NVIDIA H100"; without it they stay CPUs
//     IMITATE_DEVICES   how many there are, and IMITATE_WIDTH how many chips lie in a row
//     IMITATE_HBM       the bytes that each offers
//     IMITATE_BUSY      a file: while it exists, another process has chip 0
//     IMITATE_WAITING   a file: while it exists, making a client blocks
//     IMITATE_LACKS     any of "shardy", "costs", "profiler" and "restore"
//     IMITATE_WRONG     old=new, which is replaced in the text of each module
//     IMITATE_LOG       a file that gets a line for each call of note
//
// The structs are those of PJRT's C headers, as far as the last field that is used here.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HEAD size_t size; void *extensions
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct { const char *data; size_t size; } Text;
typedef struct { HEAD; Text name; int kind; int64_t value; size_t count; } Named;
typedef struct { HEAD; Text code, format; } Program;
typedef void *Function(void *args);
typedef struct { HEAD; char version[24]; Function *slots[256]; } Api;

// The arguments of the calls that take a handle, and give one thing.
typedef struct { HEAD; void *handle; } Object;
typedef struct { HEAD; void *handle; Text out; } GivesText;
typedef struct { HEAD; void *handle; int out; } GivesInt;
typedef struct { HEAD; void *handle; void *out; } GivesHandle;

enum { KIND_STRING, KIND_INT, KIND_LIST };
enum { INVALID = 3, EXHAUSTED = 8, PRECONDITION = 9, UNIMPLEMENTED = 12 };
enum {
  ERROR_DESTROY = 0, ERROR_MESSAGE = 1, ERROR_CODE = 2, INITIALIZE = 3, CLIENT_CREATE = 10, CLIENT_PLATFORM = 12,
  CLIENT_COMPILE = 20, FROM_HOST = 22, DESCRIPTION_ID = 23, DESCRIPTION_PROCESS = 24, DESCRIPTION_ATTRIBUTES = 25,
  DESCRIPTION_KIND = 26, DEVICE_DESCRIPTION = 29, DEVICE_MEMORY = 34, EXECUTABLE_DESTROY = 40, COSTS = 46,
  OPTIMIZED = 48, GET_EXECUTABLE = 51, EXECUTE = 55, DESERIALIZE = 56, TOPOLOGY_CREATE = 82, TOPOLOGY_DESTROY = 83,
  TOPOLOGY_PLATFORM = 84, TOPOLOGY_VERSION = 85, TOPOLOGY_DESCRIPTIONS = 86, COMPILE = 89, CLIENT_TOPOLOGY = 95,
  EXECUTABLE_MEMORY = 96,
};

static const Api *cpu;
static Api api;

static const char *variable(const char *name) { return getenv(name) ? getenv(name) : ""; }
static bool lacks(const char *feature) { return strstr(variable("IMITATE_LACKS"), feature); }
static bool exists(const char *name) { return access(variable(name), F_OK) == 0; }
static Text text(const char *string) { return (Text){string, strlen(string)}; }
static bool is(Text t, const char *string) { return t.size == strlen(string) && !memcmp(t.data, string, t.size); }

static void note(const char *format, ...) {
  FILE *log = fopen(variable("IMITATE_LOG"), "a");
  if (!log) return;
  va_list args;
  va_start(args, format);
  vfprintf(log, format, args);
  va_end(args);
  fputc('\n', log);
  fclose(log);
}

// Errors. The imitation's own are told from the CPU plugin's by their addresses.

typedef struct { int code; const char *message; } Error;

static Error errors[] = {
  {PRECONDITION, "TPU initialization failed: open(/dev/vfio/0): Device or resource busy"},
  {INVALID, "Dialect `sdy' not found"},
  {UNIMPLEMENTED, "not implemented"},
  {INVALID, "Invalid TPU external name"},
  {EXHAUSTED, "Ran out of memory in memory space hbm"},
};
enum { BUSY, NO_SHARDY, NOT_IMPLEMENTED, NO_SUCH_TOPOLOGY, OUT_OF_MEMORY };

static Error *own_error(void *handle) {
  return (uintptr_t)handle - (uintptr_t)errors < sizeof errors ? handle : NULL;
}

static void *error_destroy(Object *a) { return own_error(a->handle) ? NULL : cpu->slots[ERROR_DESTROY](a); }

static void *error_message(GivesText *a) {
  if (!own_error(a->handle)) return cpu->slots[ERROR_MESSAGE](a);
  a->out = text(own_error(a->handle)->message);
  return NULL;
}

static void *error_code(GivesInt *a) {
  if (!own_error(a->handle)) return cpu->slots[ERROR_CODE](a);
  a->out = own_error(a->handle)->code;
  return NULL;
}

static void *not_implemented(void *a) { (void)a; return &errors[NOT_IMPLEMENTED]; }

// Signals.

static void end_process(int number) {
  (void)number;
  const char message[] = "the imitation's signal handler has ended the process\n";
  _exit(write(2, message, sizeof message - 1) ? 99 : 98);
}

static void take_signals(void) {
  const int taken[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTERM, SIGINT};
  struct sigaction action = {.sa_handler = end_process, .sa_flags = SA_ONSTACK};
  for (size_t i = 0; i < COUNT(taken); i++) sigaction(taken[i], &action, NULL);
}

__attribute__((constructor)) static void on_load(void) {
  note("load TPU_SKIP_MDS_QUERY=%s", variable("TPU_SKIP_MDS_QUERY"));
  take_signals();
}

static void *initialize(void *a) {
  take_signals();
  return cpu->slots[INITIALIZE](a);
}

// Devices. A client's and a topology's are described in the same way.

enum { MAX_DEVICES = 64 };

typedef struct {
  int id, process;
  const char *kind;
  int64_t coordinates[3];
  Named attributes[2];
} Description;

typedef struct {
  size_t count;
  Description devices[MAX_DEVICES], *list[MAX_DEVICES];
  // compiler is a topology's hidden client.
  void *compiler;
} Slice;

static Slice attached;

static void lay_out(Slice *s, const char *kind, int count, int width, int depth, int chips_on_host) {
  int cores = strcmp(kind, "TPU7x") ? 1 : 2;
  s->count = count;
  for (int i = 0; i < count; i++) {
    int chip = i / cores;
    Description *d = s->list[i] = &s->devices[i];
    *d = (Description){i, chip / chips_on_host, kind, {chip % width, chip / width % depth, chip / width / depth}, {{0}}};
    d->attributes[0] = (Named){sizeof(Named), NULL, text("coords"), KIND_LIST, (int64_t)d->coordinates, 3};
    d->attributes[1] = (Named){sizeof(Named), NULL, text("core_on_chip"), KIND_INT, i % cores, 1};
  }
}

static void *description_id(GivesInt *a) { a->out = ((Description *)a->handle)->id; return NULL; }
static void *description_process(GivesInt *a) { a->out = ((Description *)a->handle)->process; return NULL; }
static void *description_kind(GivesText *a) { a->out = text(((Description *)a->handle)->kind); return NULL; }

typedef struct { HEAD; Description *description; size_t count; Named *attributes; } AttributesArgs;

static void *description_attributes(AttributesArgs *a) {
  a->attributes = a->description->attributes;
  a->count = COUNT(a->description->attributes);
  return NULL;
}

static void *device_description(GivesHandle *a) {
  cpu->slots[DEVICE_DESCRIPTION](a);
  GivesInt id = {sizeof id, NULL, a->out, 0};
  cpu->slots[DESCRIPTION_ID](&id);
  a->out = &attached.devices[id.out];
  return NULL;
}

typedef struct { HEAD; void *device; int64_t in_use; struct { int64_t value; bool set; } peak, allocations, largest, limit; } MemoryArgs;

static void *device_memory(MemoryArgs *a) {
  a->limit.value = atoll(variable("IMITATE_HBM"));
  a->limit.set = a->limit.value > 0;
  return NULL;
}

static void *client_platform(GivesText *a) {
  a->out = text(strncmp(variable("IMITATE_KIND"), "TPU", 3) ? "cuda" : "tpu");
  return NULL;
}

typedef struct { HEAD; Named *options; size_t count; void *callbacks[4], *client, *more[2]; } ClientArgs;

static void *make_cpus(int count, void **client) {
  Named option = {sizeof option, NULL, text("cpu_device_count"), KIND_INT, count, 1};
  ClientArgs args = {.size = sizeof args, .options = &option, .count = 1};
  void *error = cpu->slots[CLIENT_CREATE](&args);
  *client = args.client;
  return error;
}

static void *client_create(ClientArgs *a) {
  const char *chip = variable("TPU_VISIBLE_CHIPS"), *kind = variable("IMITATE_KIND");
  take_signals();
  note("client chips=%s bounds=%s/%s", chip, variable("TPU_CHIPS_PER_PROCESS_BOUNDS"), variable("TPU_PROCESS_BOUNDS"));
  if (exists("IMITATE_BUSY") && atoi(chip) == 0) return &errors[BUSY];
  while (exists("IMITATE_WAITING")) usleep(5000);
  take_signals();
  if (!*kind) return cpu->slots[CLIENT_CREATE](a);

  int count = atoi(variable("IMITATE_DEVICES")), width = atoi(variable("IMITATE_WIDTH"));
  if (*chip || count < 1) count = 1;
  lay_out(&attached, strdup(kind), count, width > 0 ? width : count, MAX_DEVICES, MAX_DEVICES);
  return make_cpus(count, &a->client);
}

// Topologies.

typedef struct { HEAD; Text name; Named *options; size_t count; Slice *topology; } TopologyArgs;

static void *topology_create(TopologyArgs *a) {
  static const struct { const char *name, *kind; int cores; } chips[] = {
    {"v4", "TPU v4", 1}, {"v5", "TPU v5", 1}, {"v5e", "TPU v5 lite", 1}, {"v6e", "TPU v6 lite", 1}, {"tpu7x", "TPU7x", 2},
  };
  char whole[64], name[16] = "";
  int x = 0, y = 0, z = 1;
  int64_t host[3] = {2, 2, 1};
  Text config = text("default");
  take_signals();
  snprintf(whole, sizeof whole, "%.*s", (int)a->name.size, a->name.data);
  sscanf(whole, "%15[^:]:%dx%dx%d", name, &x, &y, &z);
  for (Named *o = a->options; o < a->options + a->count; o++) {
    if (is(o->name, "chips_per_host_bounds") && o->kind == KIND_LIST && o->count == 3) memcpy(host, (void *)o->value, sizeof host);
    if (is(o->name, "chip_config_name") && o->kind == KIND_STRING) config = (Text){(char *)o->value, o->count};
  }
  note("topology %s host=%dx%dx%d %.*s", whole, (int)host[0], (int)host[1], (int)host[2], (int)config.size, config.data);
  for (size_t i = 0; i < COUNT(chips); i++) {
    int count = x * y * z * chips[i].cores;
    if (strcmp(name, chips[i].name) || count < 1 || count > MAX_DEVICES) continue;
    a->topology = calloc(1, sizeof(Slice));
    lay_out(a->topology, chips[i].kind, count, x, y, host[0] * host[1] * host[2]);
    return make_cpus(count, &a->topology->compiler);
  }
  return &errors[NO_SUCH_TOPOLOGY];
}

static void *topology_destroy(Object *a) { free(a->handle); return NULL; }
static void *topology_platform(GivesText *a) { a->out = text("tpu"); return NULL; }
static void *topology_version(GivesText *a) { a->out = text("imitation"); return NULL; }
static void *client_topology(GivesHandle *a) { a->out = &attached; return NULL; }

typedef struct { HEAD; Slice *topology; Description **list; size_t count; } DescriptionsArgs;

static void *topology_descriptions(DescriptionsArgs *a) {
  a->list = a->topology->list;
  a->count = a->topology->count;
  return NULL;
}

// Protocol buffers.

typedef struct { char *data; size_t size; } Bytes;
typedef struct { int tag; uint64_t number; Text bytes; } Field;

static void append(Bytes *b, const void *data, size_t size) {
  b->data = realloc(b->data, b->size + size + 1);
  memcpy(b->data + b->size, data, size);
  b->size += size;
  b->data[b->size] = 0;
}

static void put_varint(Bytes *b, uint64_t n) {
  do {
    char byte = (n & 127) | (n > 127 ? 128 : 0);
    append(b, &byte, 1);
  } while (n >>= 7);
}

static void put_number(Bytes *b, int tag, uint64_t n) { put_varint(b, tag << 3); put_varint(b, n); }

static void put_text(Bytes *b, int tag, Text t) {
  put_varint(b, tag << 3 | 2);
  put_varint(b, t.size);
  append(b, t.data, t.size);
}

// put_message also empties the inner one.
static void put_message(Bytes *b, int tag, Bytes *inner) {
  put_text(b, tag, (Text){inner->data, inner->size});
  free(inner->data);
  *inner = (Bytes){0};
}

static uint64_t take_varint(Text *t) {
  uint64_t n = 0;
  for (int shift = 0;; shift += 7) {
    t->size--;
    uint8_t byte = *t->data++;
    n |= (uint64_t)(byte & 127) << shift;
    if (byte < 128) return n;
  }
}

static bool next_field(Text *message, Field *f) {
  if (!message->size) return false;
  uint64_t key = take_varint(message), kind = key & 7;
  *f = (Field){.tag = key >> 3};
  if (kind == 0) f->number = take_varint(message);
  size_t size = kind == 0 ? 0 : kind == 1 ? 8 : kind == 5 ? 4 : take_varint(message);
  f->bytes = (Text){message->data, size};
  *message = (Text){message->data + size, message->size - size};
  return true;
}

static Field field(Text message, int tag) {
  for (Field f; next_field(&message, &f);) {
    if (f.tag == tag) return f;
  }
  return (Field){0};
}

// Compiling.

static Bytes with_wrong_op(Text code) {
  Bytes changed = {0};
  const char *old = variable("IMITATE_WRONG"), *equals = strchr(old, '='), *found;
  while (equals && (found = memmem(code.data, code.size, old, equals - old))) {
    append(&changed, code.data, found - code.data);
    append(&changed, equals + 1, strlen(equals + 1));
    size_t used = found - code.data + (equals - old);
    code = (Text){code.data + used, code.size - used};
  }
  append(&changed, code.data, code.size);
  return changed;
}

// keeping_nans has the CPU's maximum and minimum behave as an accelerator's.
static Bytes keeping_nans(Text options) {
  Bytes all = {0}, entry = {0}, value = {0};
  append(&all, options.data, options.size);
  put_number(&value, 2, false);
  put_text(&entry, 1, text("xla_cpu_enable_fast_min_max"));
  put_message(&entry, 2, &value);
  if (*variable("IMITATE_KIND")) put_message(&all, 7, &entry);
  free(entry.data);
  return all;
}

typedef struct { HEAD; void *client; Program *program; Text options; void *loaded; } ClientCompileArgs;

static void *client_compile(ClientCompileArgs *a) {
  Text build = field(a->options, 3).bytes, code = a->program->code;
  if (lacks("shardy") && memmem(code.data, code.size, "sdy.", 4)) return &errors[NO_SHARDY];
  if (memmem(code.data, code.size, "@gotpu", 6)) {
    note("compile effort=%d tupled=%d shardy=%d", (int)field(build, 24).number, (int)field(a->options, 2).number, (int)field(build, 19).number);
  }
  Bytes module = with_wrong_op(code), options = keeping_nans(a->options);
  Program program = *a->program;
  program.code = (Text){module.data, module.size};
  ClientCompileArgs inner = {sizeof inner, NULL, a->client, &program, {options.data, options.size}, NULL};
  void *error = cpu->slots[CLIENT_COMPILE](&inner);
  a->loaded = inner.loaded;
  free(module.data);
  free(options.data);
  return error;
}

static void *executable_of(void *loaded) {
  GivesHandle args = {sizeof args, NULL, loaded, NULL};
  cpu->slots[GET_EXECUTABLE](&args);
  return args.out;
}

typedef struct { HEAD; Slice *topology; Program *program; Text options; void *client, *executable; } CompileArgs;

// compile refuses a program that would not fit, as a TPU's compiler does.
static void *compile(CompileArgs *a) {
  ClientCompileArgs inner = {sizeof inner, NULL, a->topology->compiler, a->program, a->options, NULL};
  void *error = client_compile(&inner);
  if (error) return error;
  a->executable = executable_of(inner.loaded);
  struct { HEAD; void *executable; int64_t code, arguments, outputs, aliased, temporaries, rest[6]; } m = {.size = sizeof m, .executable = a->executable};
  cpu->slots[EXECUTABLE_MEMORY](&m);
  int64_t limit = atoll(variable("IMITATE_HBM"));
  return limit > 0 && m.arguments + m.outputs - m.aliased + m.temporaries > limit ? &errors[OUT_OF_MEMORY] : NULL;
}

static void *deserialize(void *a) { return lacks("restore") ? not_implemented(a) : cpu->slots[DESERIALIZE](a); }

static void *from_host(void *a) {
  note("upload");
  return cpu->slots[FROM_HOST](a);
}

// The profiler. It measures nothing: each instruction of a launch is said to take a millisecond.

static struct {
  bool running;
  uint64_t picoseconds, names;
  // These are the fields of a plane, and of its two lines.
  Bytes metadata, modules, ops, space;
} trace;

static void add_event(Bytes *line, const char *format, Text name, uint64_t start) {
  char whole[512];
  Bytes described = {0}, entry = {0}, event = {0};
  snprintf(whole, sizeof whole, format, (int)name.size, name.data);
  uint64_t id = ++trace.names;
  put_number(&described, 1, id);
  put_text(&described, 2, text(whole));
  put_number(&entry, 1, id);
  put_message(&entry, 2, &described);
  put_message(&trace.metadata, 4, &entry);
  put_number(&event, 1, id);
  put_number(&event, 2, start);
  put_number(&event, 3, trace.picoseconds - start);
  put_message(line, 4, &event);
}

static void add_launch(Text module) {
  const uint64_t millisecond = 1000000000;
  uint64_t start = trace.picoseconds;
  Text computations = module;
  for (Field c; next_field(&computations, &c);) {
    if (c.tag != 3 || field(c.bytes, 5).number != field(module, 6).number) continue;
    for (Field in; next_field(&c.bytes, &in);) {
      if (in.tag != 2 || is(field(in.bytes, 2).bytes, "parameter")) continue;
      trace.picoseconds += millisecond;
      add_event(&trace.ops, "%%%.*s = f32[] op()", field(in.bytes, 1).bytes, trace.picoseconds - millisecond);
    }
  }
  add_event(&trace.modules, "%.*s(7)", field(module, 1).bytes, start);
}

static void *execute(Object *a) {
  if (trace.running) {
    Program program = {.size = sizeof program};
    GivesHandle optimized = {sizeof optimized, NULL, executable_of(a->handle), &program};
    cpu->slots[OPTIMIZED](&optimized); // which gives the size
    program.code.data = malloc(program.code.size);
    cpu->slots[OPTIMIZED](&optimized);
    add_launch(is(program.format, "hlo") ? program.code : field(program.code, 1).bytes);
    free((void *)program.code.data);
    cpu->slots[EXECUTABLE_DESTROY](&(Object){sizeof(Object), NULL, optimized.handle});
  }
  return cpu->slots[EXECUTE](a);
}

typedef struct { size_t size; Text options; void *profiler; } ProfilerCreateArgs;
typedef struct { size_t size; void *profiler; Text space; } ProfilerCollectArgs;

static void *profiler_create(ProfilerCreateArgs *a) {
  a->profiler = &trace;
  put_text(&trace.metadata, 2, text("/device:TPU:0"));
  put_text(&trace.modules, 2, text("XLA Modules"));
  put_text(&trace.ops, 2, text("XLA Ops"));
  return NULL;
}

static void *profiler_start(void *a) { (void)a; take_signals(); trace.running = true; return NULL; }
static void *profiler_stop(void *a) { (void)a; trace.running = false; return NULL; }

// profiler_collect lends its buffer with a zero at the end, as XLA's own does.
static void *profiler_collect(ProfilerCollectArgs *a) {
  put_message(&trace.metadata, 3, &trace.modules);
  put_message(&trace.metadata, 3, &trace.ops);
  put_message(&trace.space, 1, &trace.metadata);
  a->space = (Text){trace.space.data, trace.space.size + 1};
  return NULL;
}

static void *profiler_destroy(void *a) {
  (void)a;
  free(trace.space.data);
  memset(&trace, 0, sizeof trace);
  return NULL;
}

static struct { HEAD; void *functions[8]; } profiler = {
  sizeof profiler, NULL,
  {error_destroy, error_message, error_code, profiler_create, profiler_destroy, profiler_start, profiler_stop, profiler_collect},
};

static struct { size_t size; int kind; void *next, *table; int64_t context; } profiler_extension = {
  sizeof profiler_extension, 1, NULL, &profiler, 0,
};

#define REPLACE(slot, function) api.slots[slot] = (Function *)function

const Api *GetPjrtApi(void) {
  if (cpu) return &api;
  void *library = dlopen(variable("IMITATE_AROUND"), RTLD_NOW | RTLD_LOCAL);
  if (!library) return NULL;
  cpu = ((const Api *(*)(void))dlsym(library, "GetPjrtApi"))();
  memcpy(&api, cpu, cpu->size < sizeof api ? cpu->size : sizeof api);
  api.extensions = lacks("profiler") ? NULL : &profiler_extension;

  REPLACE(ERROR_DESTROY, error_destroy);
  REPLACE(ERROR_MESSAGE, error_message);
  REPLACE(ERROR_CODE, error_code);
  REPLACE(INITIALIZE, initialize);
  REPLACE(CLIENT_CREATE, client_create);
  REPLACE(CLIENT_COMPILE, client_compile);
  REPLACE(DESERIALIZE, deserialize);
  REPLACE(FROM_HOST, from_host);
  REPLACE(EXECUTE, execute);
  if (lacks("costs")) REPLACE(COSTS, not_implemented);
  if (!*variable("IMITATE_KIND")) return &api;

  REPLACE(CLIENT_PLATFORM, client_platform);
  REPLACE(CLIENT_TOPOLOGY, client_topology);
  REPLACE(DEVICE_DESCRIPTION, device_description);
  REPLACE(DEVICE_MEMORY, device_memory);
  REPLACE(DESCRIPTION_ID, description_id);
  REPLACE(DESCRIPTION_PROCESS, description_process);
  REPLACE(DESCRIPTION_ATTRIBUTES, description_attributes);
  REPLACE(DESCRIPTION_KIND, description_kind);
  REPLACE(TOPOLOGY_CREATE, topology_create);
  REPLACE(TOPOLOGY_DESTROY, topology_destroy);
  REPLACE(TOPOLOGY_PLATFORM, topology_platform);
  REPLACE(TOPOLOGY_VERSION, topology_version);
  REPLACE(TOPOLOGY_DESCRIPTIONS, topology_descriptions);
  REPLACE(COMPILE, compile);
  return &api;
}
