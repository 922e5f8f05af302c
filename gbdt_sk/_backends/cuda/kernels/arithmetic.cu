// Functions that must give the same bits as cpu/arithmetic.py: same operations, same order.
// Structs and upper-case constants come from layout.py and cuda/state.py.

constexpr double LOG2_E = 1.4426950408889634;
constexpr double LN2_HIGH = 0.6931471803691238;
constexpr double LN2_LOW = 1.9082149292705877e-10;
constexpr double LARGEST = 1.7976931348623157e308;
constexpr i64 SQRT_HALF_BITS = 0x3FE6A09E667F3BCD;
constexpr u64 GOLDEN = 0x9E3779B97F4A7C15;

__device__ i64 bits_of(double value) { return __double_as_longlong(value); }
__device__ double float_from_bits(i64 bits) { return __longlong_as_double(bits); }
__device__ double infinity() { return float_from_bits(0x7FF0000000000000); }
__device__ double power_of_two(i64 exponent) { return float_from_bits((exponent + 1023) << 52); }

template <class T> __device__ T lesser(T a, T b) { return a < b ? a : b; }
template <class T> __device__ T greater(T a, T b) { return a > b ? a : b; }

// CuPy compiles with -ftz, under which a plain conversion would lose subnormals.
__device__ double widen(float narrow) {
  double value;
  asm("cvt.f64.f32 %0, %1;" : "=d"(value) : "f"(narrow));
  return value;
}

__device__ i64 exponent_above(double value) {
  return greater<i64>((bits_of(value) >> 52) - 1022, MIN_EXPONENT);
}

__device__ double exponential(double x) {
  x = lesser(greater(x, -700.0), 700.0);
  double k = floor(x * LOG2_E + 0.5);
  double r = (x - k * LN2_HIGH) - k * LN2_LOW;
  double r2 = r * r;
  double r4 = r2 * r2;
  double low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
  double middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
  double high = (1.0 / 3628800 + r * (1.0 / 39916800)) +
                r2 * (1.0 / 479001600 + r * (1.0 / 6227020800));
  double series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)));
  return series * power_of_two((int)k);
}

__device__ double log_positive(double x) {
  i64 k = (bits_of(x) - SQRT_HALF_BITS) >> 52;
  double m = float_from_bits(bits_of(x) - k * (1LL << 52));
  double s = (m - 1.0) / (m + 1.0);
  double z = s * s;
  double z2 = z * z;
  double z4 = z2 * z2;
  double low = (2.0 / 3 + z * (2.0 / 5)) + z2 * (2.0 / 7 + z * (2.0 / 9));
  double middle = (2.0 / 11 + z * (2.0 / 13)) + z2 * (2.0 / 15 + z * (2.0 / 17));
  double high = 2.0 / 19 + z * (2.0 / 21);
  double series = 2.0 * s + s * z * (low + z4 * (middle + z4 * high));
  double power = (int)k;
  return power * LN2_HIGH + (series + power * LN2_LOW);
}

__device__ u64 mix(u64 key, u64 counter) {
  u64 x = key + (counter + 1) * GOLDEN;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

__device__ double unit_interval(u64 hashed) { return (int)(hashed >> 33) * 0x1p-31; }

__device__ double dither(u64 key, double value) {
  u64 x = ((u64)bits_of(value) ^ key) * GOLDEN;
  return unit_interval((x ^ (x >> 32)) * GOLDEN);
}

__device__ i64 shuffled_position(u64 key, i64 index, i64 count) {
  int half_bits = 1;
  while (1LL << (2 * half_bits) < count) half_bits++;
  i64 mask = (1LL << half_bits) - 1;
  i64 position = (index + (i64)(key >> 1) % count) % count;
  do {
    i64 high = position >> half_bits, low = position & mask;
    for (int step = 0; step < 4; step++) {
      i64 mixed = high ^ ((i64)mix(key, 4 * low + step) & mask);
      high = low;
      low = mixed;
    }
    position = high << half_bits | low;
  } while (position >= count);
  return position;
}
