/* Classifies each image in a file of raw pixels. */
#include <stdio.h>

#include "{{ prefix }}.h"

static {{ prefix }}_scratch scratch;
static uint8_t image[{{ PREFIX }}_IMAGE_BYTES];

int main(int argc, char **argv) {
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    size_t size;
    if (!file) {
        fputs("give one readable file of raw pixels\n", stderr);
        return 2;
    }
    while ((size = fread(image, 1, sizeof image, file)) == sizeof image) {
        {{ prefix }}_result result;
        int32_t index = {{ prefix }}_classify(image, {{ PREFIX }}_AUTO, &scratch, &result);
        printf("%s %.3f\n", {{ prefix }}_class_name(index), (double)result.confidence);
    }
    if (size) {
        fprintf(stderr, "the file does not hold whole images of %d bytes\n", (int)sizeof image);
        return 2;
    }
    return 0;
}
