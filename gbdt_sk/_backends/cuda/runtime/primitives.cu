// What the text that translate.py generates is built on. Twin of maths/primitives.py.
// Structs and upper-case constants come from layout.py, linear_layout.py and cuda/state.py.

template <class A, class B> struct Pair { A first; B second; };
template <class A, class B, class C> struct Triple { A first; B second; C third; };

__device__ i64 bits_of(double value) { return __double_as_longlong(value); }
__device__ double float_from_bits(i64 bits) { return __longlong_as_double(bits); }
__device__ double infinity() { return float_from_bits(0x7FF0000000000000); }
__device__ i64 quotient(i64 dividend, i64 divisor) { return (u64)dividend / divisor; }
__device__ i64 lowest_bit(i64 word) { return __ffsll(word) - 1; }

template <class T> __device__ T lesser(T a, T b) { return a < b ? a : b; }
template <class T> __device__ T greater(T a, T b) { return a > b ? a : b; }
