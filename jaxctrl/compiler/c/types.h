/* The types and macros that printed code uses. LANES is defined before this. */
#include <stdint.h>

/* A vector is only as aligned as its entries, so that it can be read from anywhere in an array. */
#define TYPE(name, base) \
  typedef base name;     \
  typedef base name##x __attribute__((vector_size(LANES * sizeof(base)), aligned(sizeof(base))))
TYPE(f32, float);
TYPE(f64, double);
TYPE(i8, int8_t);
TYPE(i16, int16_t);
TYPE(i32, int32_t);
TYPE(i64, int64_t);
TYPE(u8, uint8_t);
TYPE(u16, uint16_t);
TYPE(u32, uint32_t);
TYPE(u64, uint64_t);
/* In a vector, true is all ones. */
typedef _Bool flag;
typedef i64x flagx;

#define INFINITE __builtin_inf()
#define NOT_A_NUMBER __builtin_nan("")
#define ALIGNED __attribute__((aligned(64)))
#define RARELY(condition) __builtin_expect(condition, 0)
#define BITS(from, to, value) ((union { from given; to taken; }){value}).taken

#define ALL_LANES (~(flagx){0})
#define SPREAD(type, value) (value - (type){0})
#define SELECT(type, bits, mask, chosen, other)                  \
  (type)(((bits)(chosen) & __builtin_convertvector(mask, bits)) | \
         ((bits)(other) & ~__builtin_convertvector(mask, bits)))
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)
#define GATHERED(type, entry) ({ type all = {0}; UNROLLED EACH_LANE all[lane] = entry; all; })
#define CALLED(type, call) ({ type all = {0}; ROLLED EACH_LANE all[lane] = call; all; })

#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define ROLLED _Pragma("clang loop vectorize(disable) unroll(disable)")
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#define ROLLED _Pragma("GCC unroll 1")
#define UNROLLED _Pragma("GCC unroll 64")
#endif

#if __clang_major__ >= 17
#define ON_VECTOR(type, whole, each) __builtin_elementwise_##whole
#define ANY(mask) (__builtin_reduce_or(mask) != 0)
#else
#define ON_VECTOR(type, whole, each) GATHERED(type, each)
#define ANY(mask) ({ i64 any = 0; EACH_LANE any |= mask[lane]; any != 0; })
#endif

/* Where the cases of a tile lie in an array that has axes for some of the batches at its end. */
typedef struct {
  i64 stride, offsets[LANES];
} Place;

static inline Place placed(const i32 *sizes, int batches, u64 mapped, i64 first, i64 cases) {
  Place place;
  ROLLED EACH_LANE {
    i64 number = first + lane < cases ? first + lane : cases - 1, offset = 0, stride = 1;
    for (int batch = batches - 1; batch >= 0; number /= sizes[batch--])
      if (mapped >> batch & 1) offset += number % sizes[batch] * stride, stride *= sizes[batch];
    place.offsets[lane] = offset;
    place.stride = stride;
  }
  return place;
}
