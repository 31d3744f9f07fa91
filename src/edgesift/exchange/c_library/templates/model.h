/* An image classifier, compiled by edgesift for the target {{ target }}. Link with lib{{ prefix }}.a. */
#ifndef {{ PREFIX }}_H
#define {{ PREFIX }}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An image is rows from the top, without padding, of {{ "red, green and blue" if model.preprocessing.channels == 3 else "grey" }} bytes.
   {{ "First cut out left %g, top %g, right %g, bottom %g, as shares of the frame, and take that as the frame.\n   " | format(*model.preprocessing.region) if model.preprocessing.region != (0, 0, 1, 1) else "" }}{{ "Scale the whole frame to this size." if model.preprocessing.fit == "stretch" else "Cut the frame's middle to these proportions, and scale it." }} */
#define {{ PREFIX }}_HEIGHT {{ model.preprocessing.height }}
#define {{ PREFIX }}_WIDTH {{ model.preprocessing.width }}
#define {{ PREFIX }}_CHANNELS {{ model.preprocessing.channels }}
#define {{ PREFIX }}_IMAGE_BYTES ({{ PREFIX }}_HEIGHT * {{ PREFIX }}_WIDTH * {{ PREFIX }}_CHANNELS)
#define {{ PREFIX }}_CLASSES {{ model.classes | length }}

/* AUTO stops at the first exit that is sure enough. Each of the others asks one exit. */
{% for speed in speeds %}
#define {{ PREFIX }}_{{ speed | upper }} {{ loop.index0 }}
{% endfor %}

/* Working memory, one for each call that runs at a time. It may hold anything before a call. */
typedef struct {
    uint8_t bytes[{{ scratch_bytes }}];
} {{ prefix }}_scratch;

typedef struct {
    int32_t exit;
    float confidence;
    float logits[{{ PREFIX }}_CLASSES];
} {{ prefix }}_result;

/* Fills in the result and returns the index of the class, or returns -1 if there is no such speed. */
int32_t {{ prefix }}_classify(const uint8_t *image, int32_t speed, {{ prefix }}_scratch *scratch,
    {{ prefix }}_result *result);

/* 1 if the image is unlike those that the model learned from, so that its class says little, or else 0. */
int32_t {{ prefix }}_unfamiliar(const uint8_t *image);

/* A class's strongest cell, from the scratch and the result of the last call to {{ prefix }}_classify.
   Fills in left, top, right and bottom as shares of the image, and returns 1. Returns 0 for the background
   class, and if that exit has no dense head. */
int32_t {{ prefix }}_where(const {{ prefix }}_scratch *scratch, const {{ prefix }}_result *result, int32_t index,
    float box[4]);

/* In UTF-8, for an index that {{ prefix }}_classify returned. */
static inline const char *{{ prefix }}_class_name(int32_t index) {
    static const char *const names[] = {
{% for name in model.classes %}
        {{ name | c_string }},
{% endfor %}
    };
    return index >= 0 && index < {{ PREFIX }}_CLASSES ? names[index] : "";
}

#ifdef __cplusplus
}
#endif

#endif
