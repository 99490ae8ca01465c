/* `statistics.blocked` as one vectorised loop. It is optional: without a C compiler, layertap installs without it. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__)
#define FOR_EACH_CPU __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_CPU
#endif

/* The places in `sums` are those that statistics.py names. */
enum { OWN = 0, ACCUMULATED = 4, ENERGY = 8, CLIPPED, LOWEST, HIGHEST, COUNT, LOW_LEVEL, HIGH_LEVEL, SUMS };
enum { STORED, EXACT, TWIN, TOTALS, ROWS, COLUMNS, BUFFERS };
/* Short runs are added up in float32, and then emptied into the doubles. */
enum { RUN = 1024 };

typedef struct {
    float scale, zero, low, high;
} Range;

/* Peaks are taken over integers that sort as the floats do. A compiler vectorises a maximum of floats only if it may
   assume that there is no NaN, and the caller must find NaN in the sums. */
static inline int32_t bits_of(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(int32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Positive floats sort as their bits. This puts negative ones in order too, and undoes itself. */
static inline int32_t ordered(int32_t bits) { return bits ^ ((bits >> 31) & INT32_MAX); }

static inline int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }

static inline int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }

static inline int is_peak(int place) { return place == OWN + 3 || place == ACCUMULATED + 3 || (place >= LOWEST && place != COUNT); }

static inline void add(double *sums, int first, int count, const double *found) {
    for (int place = first; place < first + count; place++, found++)
        sums[place] = !is_peak(place) ? sums[place] + *found : *found > sums[place] ? *found : sums[place];
}

/* Turns a run of stored bytes into floats. In a loop of their own, they don't slow the floats' loop down. */
#define WIDEN(type) do { \
    const type *stored = (const type *)given[STORED].buf + start; \
    type bottom = stored[0], top = stored[0]; \
    for (Py_ssize_t i = 0; i < count; i++) { \
        values[i] = stored[i]; \
        bottom = stored[i] < bottom ? stored[i] : bottom, top = stored[i] > top ? stored[i] : top; \
    } \
    add(sums, COUNT, 3, (double[]){count, -bottom, top}); \
} while (0)

/* The same for values that are stored as floats. */
static inline void copy_floats(float *restrict values, const float *restrict stored, Py_ssize_t count, double *sums) {
    int32_t bottom = INT32_MAX, top = INT32_MIN;
    for (Py_ssize_t i = 0; i < count; i++) {
        int32_t key = ordered(bits_of(stored[i]));
        values[i] = stored[i];
        bottom = smaller(key, bottom), top = larger(key, top);
    }
    add(sums, COUNT, 3, (double[]){count, -float_of(ordered(bottom)), float_of(ordered(top))});
}

/* Adds a run to `sums`, and leaves the own error's energy in `values`. */
FOR_EACH_CPU static void add_run(float *restrict values, const float *restrict own, const float *restrict twin,
                                 Py_ssize_t count, Range range, double *sums) {
    float a = 0, b = 0, c = 0, d = 0, e = 0, f = 0, energy = 0;
    int32_t own_peak = 0, twin_peak = 0, bottom = INT32_MAX, top = INT32_MIN;
    for (Py_ssize_t i = 0; i < count; i++) {
        float real = (values[i] - range.zero) * range.scale, exact = own[i], other = twin[i];
        float gap = fabsf(exact - real), drift = fabsf(other - real);
        values[i] = gap * gap;
        a += exact * exact, b += gap * gap, c += gap;
        d += other * other, e += drift * drift, f += drift;
        energy += real * real;
        own_peak = larger(bits_of(gap), own_peak), twin_peak = larger(bits_of(drift), twin_peak);
        int32_t key = ordered(bits_of(exact));
        bottom = smaller(key, bottom), top = larger(key, top);
    }
    float lowest = float_of(ordered(bottom)), highest = float_of(ordered(top));
    int clipped = 0;
    if (lowest < range.low || highest > range.high)
        for (Py_ssize_t i = 0; i < count; i++) clipped += (own[i] < range.low) | (own[i] > range.high);
    add(sums, OWN, COUNT,
        (double[]){a, b, c, float_of(own_peak), d, e, f, float_of(twin_peak), energy, clipped, -lowest, highest});
}

FOR_EACH_CPU static void add_all(Py_buffer *given, Range range) {
    Py_ssize_t width = given[STORED].shape[1], size = given[STORED].shape[0] * width;
    double *sums = given[TOTALS].buf, *rows = given[ROWS].buf, *columns = given[COLUMNS].buf;
    float values[RUN];
    for (int place = 0; place < SUMS; place++) sums[place] = is_peak(place) ? -FLT_MAX : 0;
    for (Py_ssize_t start = 0; start < size; start += RUN) {
        Py_ssize_t count = size - start < RUN ? size - start : RUN;
#ifdef __GNUC__
        /* The processor's own prefetching stops at each page. */
        for (Py_ssize_t ahead = start + RUN; ahead < start + RUN + 128 && ahead < size; ahead += 16) {
            __builtin_prefetch((float *)given[EXACT].buf + ahead, 0, 2);
            __builtin_prefetch((float *)given[TWIN].buf + ahead, 0, 2);
        }
#endif
        if (given[STORED].format[0] == 'b') WIDEN(int8_t);
        else if (given[STORED].format[0] == 'B') WIDEN(uint8_t);
        else copy_floats(values, (float *)given[STORED].buf + start, count, sums);
        add_run(values, (float *)given[EXACT].buf + start, (float *)given[TWIN].buf + start, count, range, sums);
        Py_ssize_t row = start / width, column = start % width;
        for (Py_ssize_t done = 0, length; done < count; done += length, row++, column = 0) {
            length = width - column < count - done ? width - column : count - done;
            if (given[ROWS].len) {
                float noise = 0;
                for (Py_ssize_t i = 0; i < length; i++) noise += values[done + i];
                rows[row] += noise;
            } else
                for (Py_ssize_t i = 0; i < length; i++) columns[column + i] += values[done + i];
        }
    }
}

static int holds(Py_buffer *buffer, const char *types, Py_ssize_t count) {
    return strlen(buffer->format) == 1 && strchr(types, buffer->format[0]) && buffer->len >= count * buffer->itemsize;
}

static int fit(Py_buffer *given) {
    if (given[STORED].ndim != 2) return 0;
    Py_ssize_t height = given[STORED].shape[0], width = given[STORED].shape[1];
    return holds(&given[STORED], "bBf", height * width) && holds(&given[EXACT], "f", height * width) &&
           holds(&given[TWIN], "f", height * width) && holds(&given[TOTALS], "d", SUMS) &&
           holds(&given[ROWS], "d", given[ROWS].len ? height : 0) && holds(&given[COLUMNS], "d", width);
}

static PyObject *compiled(PyObject *module, PyObject *arguments) {
    PyObject *arrays[BUFFERS];
    Py_buffer given[BUFFERS];
    Range range;
    if (!PyArg_ParseTuple(arguments, "OOOffffOOO", &arrays[STORED], &arrays[EXACT], &arrays[TWIN], &range.scale,
                          &range.zero, &range.low, &range.high, &arrays[TOTALS], &arrays[ROWS], &arrays[COLUMNS]))
        return NULL;
    int held = 0;
    while (held < BUFFERS && !PyObject_GetBuffer(arrays[held], &given[held],
                                                 PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (held >= TOTALS ? PyBUF_WRITABLE : 0)))
        held++;
    if (held == BUFFERS && fit(given)) {
        Py_BEGIN_ALLOW_THREADS
        add_all(given, range);
        Py_END_ALLOW_THREADS
    } else if (held == BUFFERS)
        PyErr_SetString(PyExc_ValueError, "the arrays' types or sizes don't fit");
    while (held) PyBuffer_Release(&given[--held]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {{"compiled", compiled, METH_VARARGS, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_loop", NULL, 0, functions};

PyMODINIT_FUNC PyInit__loop(void) { return PyModuleDef_Init(&definition); }
