/* Logs tensors from firmware, for:  layertap check model.tflite --observed console.log
 *
 * C99 and C++, with no heap and no printf. Written by `layertap header`. SPDX-License-Identifier: Apache-2.0
 *
 *     #define LAYERTAP_WRITE(text, length) uart_send(text, length)
 *     #include "layertap.h"
 *
 *     layertap_begin();                       one inference
 *     layertap_tensor(index, data, bytes);    each input, and each layer's output, by its number in the model file
 *     layertap_end();
 *
 * LAYERTAP_WRITE gets a few characters at a time, which last only for the call and end in no 0. Other output may come
 * between the lines. For TFLite Micro, see the end of this file.
 */
#ifndef LAYERTAP_H
#define LAYERTAP_H

#include <stddef.h>
#include <stdint.h>

#ifndef LAYERTAP_WRITE
#error "Define LAYERTAP_WRITE(text, length) before including layertap.h"
#endif

/* A line is @T<index>/<bytes>[+<offset>]:<base64>. The base64 holds up to this many of the tensor's bytes, and then the
 * CRC-32 of the index, the bytes and the offset, as little-endian words, and of those bytes. */
#define LAYERTAP_LINE_BYTES 188u

static inline void layertap_write_(const char *text, size_t length) { LAYERTAP_WRITE(text, length); }

static inline void layertap_number_(uint32_t number) {
    uint32_t unit = 1;
    while (number / unit >= 10u) unit *= 10u;
    for (; unit; unit /= 10u) layertap_write_(&"0123456789"[number / unit % 10u], 1);
}

static inline uint32_t layertap_crc_(uint32_t crc, uint32_t value, int bits) {
    crc ^= value;
    while (bits--) crc = (crc >> 1) ^ ((crc & 1u) ? 0xEDB88320u : 0u);
    return crc;
}

/* The bytes, and after them the checksum, which `crc` has begun. */
static inline void layertap_base64_(const unsigned char *data, uint32_t count, uint32_t crc) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t at;
    for (at = 0; at < count; at++) crc = layertap_crc_(crc, data[at], 8);
    crc = ~crc;
    for (at = 0; at < count + 4u;) {
        char text[4];
        uint32_t group = 0, end = at + 3u;
        size_t length = 1;
        for (; at < end; at++) {
            group <<= 8;
            if (at < count + 4u) {
                group |= at < count ? data[at] : (crc >> 8u * (at - count)) & 0xFFu;
                length++;
            }
        }
        text[0] = digits[group >> 18];
        text[1] = digits[(group >> 12) & 63u];
        text[2] = digits[(group >> 6) & 63u];
        text[3] = digits[group & 63u];
        layertap_write_(text, length);
    }
}

static inline void layertap_begin(void) { layertap_write_("@T{\n", 4); }

static inline void layertap_end(void) { layertap_write_("@T}\n", 4); }

static inline void layertap_tensor(uint32_t index, const void *data, size_t bytes) {
    const uint32_t size = (uint32_t)bytes;
    uint32_t offset = 0;
    do {
        const uint32_t count = size - offset < LAYERTAP_LINE_BYTES ? size - offset : LAYERTAP_LINE_BYTES;
        layertap_write_("@T", 2);
        layertap_number_(index);
        layertap_write_("/", 1);
        layertap_number_(size);
        if (offset) {
            layertap_write_("+", 1);
            layertap_number_(offset);
        }
        layertap_write_(":", 1);
        layertap_base64_((const unsigned char *)data + offset, count,
                         layertap_crc_(layertap_crc_(layertap_crc_(~(uint32_t)0, index, 32), size, 32), offset, 32));
        layertap_write_("\n", 1);
        offset += count;
    } while (offset < size);
}

/* TFLite Micro: log each layer's outputs as its kernel returns. The model and its arena stay as they are.
 *
 *     #define LAYERTAP_TFLITE_MICRO           in one C++ file, before the #include
 *
 *     static layertap::Resolver logging(resolver);
 *     tflite::MicroInterpreter interpreter(model, logging, arena, arena_size);
 *     ...
 *     layertap::Invoke(interpreter);          in place of interpreter.Invoke()
 */
#if defined(__cplusplus) && defined(LAYERTAP_TFLITE_MICRO)

#include "tensorflow/lite/micro/memory_helpers.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_op_resolver.h"

/* How many different operators the model may have. Each takes 32 bytes of static memory on a 32-bit core. */
#ifndef LAYERTAP_OPERATORS
#define LAYERTAP_OPERATORS 32
#endif

namespace layertap {
namespace {

typedef TfLiteStatus (*Kernel)(TfLiteContext *, TfLiteNode *);

const TFLMRegistration *originals[LAYERTAP_OPERATORS];
TFLMRegistration wrapped[LAYERTAP_OPERATORS];
/* A WHILE, IF or CALL_ONCE runs other subgraphs, whose tensors have numbers of their own. */
int depth;

TfLiteStatus RunAndLog(int slot, TfLiteContext *context, TfLiteNode *node) {
    depth++;
    const TfLiteStatus status = originals[slot]->invoke(context, node);
    if (--depth || status != kTfLiteOk || !node->outputs) return status;
    for (int i = 0; i < node->outputs->size; i++) {
        const int index = node->outputs->data[i];
        const TfLiteEvalTensor *tensor = index < 0 ? nullptr : context->GetEvalTensor(context, index);
        size_t bytes;
        if (tensor && tensor->type != kTfLiteResource && tflite::TfLiteEvalTensorByteLength(tensor, &bytes) == kTfLiteOk)
            layertap_tensor(static_cast<uint32_t>(index), tensor->data.data, bytes);
    }
    return status;
}

/* A kernel isn't told which registration it was called through, so each slot has a function of its own. */
template <int Slot> struct Slots {
    static TfLiteStatus Run(TfLiteContext *context, TfLiteNode *node) { return RunAndLog(Slot, context, node); }
    static Kernel At(int slot) { return slot == Slot ? &Run : Slots<Slot - 1>::At(slot); }
};
template <> struct Slots<-1> {
    static Kernel At(int) { return nullptr; }
};

class Resolver : public tflite::MicroOpResolver {
  public:
    explicit Resolver(const tflite::MicroOpResolver &inner) : inner_(inner) {}

    const TFLMRegistration *FindOp(tflite::BuiltinOperator op) const override { return Wrap(inner_.FindOp(op)); }
    const TFLMRegistration *FindOp(const char *op) const override { return Wrap(inner_.FindOp(op)); }
    tflite::TfLiteBridgeBuiltinParseFunction GetOpDataParser(tflite::BuiltinOperator op) const override {
        return inner_.GetOpDataParser(op);
    }

  private:
    static const TFLMRegistration *Wrap(const TFLMRegistration *original) {
        static const char full[] = "layertap: define a larger LAYERTAP_OPERATORS\n";
        if (!original) return nullptr;
        for (int slot = 0; slot < LAYERTAP_OPERATORS; slot++) {
            if (originals[slot] && originals[slot] != original) continue;
            originals[slot] = original;
            wrapped[slot] = *original;
            wrapped[slot].invoke = Slots<LAYERTAP_OPERATORS - 1>::At(slot);
            return &wrapped[slot];
        }
        layertap_write_(full, sizeof full - 1);
        return nullptr;
    }

    const tflite::MicroOpResolver &inner_;

    TF_LITE_REMOVE_VIRTUAL_DELETE
};

inline TfLiteStatus Invoke(tflite::MicroInterpreter &interpreter) {
    layertap_begin();
    for (uint32_t i = 0; i < interpreter.inputs_size(); i++) {
        const TfLiteTensor *input = interpreter.input(i);
        layertap_tensor(static_cast<uint32_t>(interpreter.inputs().Get(i)), input->data.data, input->bytes);
    }
    const TfLiteStatus status = interpreter.Invoke();
    if (status == kTfLiteOk) layertap_end();
    return status;
}

}  // namespace
}  // namespace layertap

#endif
#endif
