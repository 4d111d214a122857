// STUBS is 65,536 of STUB, which is 16 bytes.
#define X4(s) s; s; s; s
#define X16(s) X4(s); X4(s); X4(s); X4(s)
#define STUBS_16 X16(STUB)
#define STUBS_256 X16(STUBS_16)
#define STUBS_4096 X16(STUBS_256)
#define STUBS X16(STUBS_4096)
