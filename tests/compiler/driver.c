/* Runs a library called "test" on the images of standard input, with no C library.
   The input begins with the speed. After each result come its class, the bytes of stack that it took,
   whether it is unfamiliar, and each class's box, which is zeros if it has none. */
#include "sift_test.h"

#if __ARM_ARCH_PROFILE == 'M'
enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 32, NORMAL_EXIT = 0x20026 };
#elif defined(__x86_64__)
enum { READ = 0, WRITE = 1, EXIT = 60 };
#define SYSTEM_CALL "syscall", "rax", "rax", "rdi", "rsi", "rdx", "rcx", "r11"
#elif defined(__aarch64__)
enum { READ = 63, WRITE = 64, EXIT = 93 };
#define SYSTEM_CALL "svc 0", "x8", "x0", "x0", "x1", "x2", "cc"
#elif defined(__arm__)
enum { READ = 3, WRITE = 4, EXIT = 1 };
#define SYSTEM_CALL "svc 0", "r7", "r0", "r0", "r1", "r2", "cc"
#else
enum { READ = 63, WRITE = 64, EXIT = 93 };
#define SYSTEM_CALL "ecall", "a7", "a0", "a0", "a1", "a2", "t0"
#endif

#ifdef SYSTEM_CALL
#define DEFINE(instruction, number, result, first, second, third, ...)                      \
    static long call(long which, long file, void *data, long size) {                        \
        register long n __asm__(number) = which, a __asm__(first) = file;                   \
        register long b __asm__(second) = (long)data, c __asm__(third) = size;              \
        register long out __asm__(result);                                                  \
        __asm__ volatile(instruction : "=r"(out) : "r"(n), "r"(a), "r"(b), "r"(c) : "memory", __VA_ARGS__); \
        return out;                                                                         \
    }
#define EXPAND(...) DEFINE(__VA_ARGS__)
EXPAND(SYSTEM_CALL)
#else
static long semihost(long which, long a, long b, long c) {
    long block[] = {a, b, c};
    register long r0 __asm__("r0") = which, r1 __asm__("r1") = (long)block;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static long call(long which, long file, void *data, long size) {
    static long handles[2];
    if (which == EXIT) semihost(EXIT, NORMAL_EXIT, file, 0);
    if (!handles[file]) handles[file] = semihost(OPEN, (long)":tt", 4 * file, 3);
    return size - semihost(which, handles[file], (long)data, size);
}

void _start(void);

static void reset(void) {
    *(volatile uint32_t *)0xE000ED88 = 15 << 20; /* Turns the floating-point unit on. */
    _start();
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {(void *)0x20400000, reset};
#endif

enum { PAINT = 0xA5, PAINTED = 1 << 15, UNPAINTED = 128 };

/* At odd addresses, between fences. */
static struct {
    _Alignas(64) uint8_t before[65];
    sift_test_scratch scratch;
    uint8_t after[64];
    uint8_t image[SIFT_TEST_IMAGE_BYTES];
} memory;

static struct {
    sift_test_result result;
    int32_t label, stack, unfamiliar;
    float where[SIFT_TEST_CLASSES][4];
} reply;

static int move(long which, long file, void *data, long size) {
    for (long done = 0, step; done < size; done += step)
        if ((step = call(which, file, (char *)data + done, size - done)) <= 0) return 0;
    return 1;
}

__attribute__((noinline)) static void classify(int32_t speed) {
    volatile uint8_t *top = __builtin_frame_address(0);
    int depth;
    for (depth = PAINTED; depth > UNPAINTED; depth--) top[-depth] = PAINT;
    reply.label = sift_test_classify(memory.image, speed, &memory.scratch, &reply.result);
    reply.unfamiliar = sift_test_unfamiliar(memory.image);
    for (int32_t label = 0; label < SIFT_TEST_CLASSES; label++)
        if (!sift_test_where(&memory.scratch, &reply.result, label, reply.where[label]))
            for (int edge = 0; edge < 4; edge++) ((volatile float *)reply.where[label])[edge] = 0;
    for (depth = PAINTED; depth > UNPAINTED && top[-depth] == PAINT; depth--) {}
    reply.stack = depth;
}

#if defined(__x86_64__)
__attribute__((force_align_arg_pointer))
#endif
void _start(void) {
    volatile uint8_t *all = (uint8_t *)&memory;
    int32_t speed;
    for (unsigned long index = 0; index < sizeof memory; index++) all[index] = 0xFF;
    move(READ, 0, &speed, sizeof speed);
    while (move(READ, 0, memory.image, sizeof memory.image)) {
        classify(speed);
        move(WRITE, 1, &reply, sizeof reply);
    }
    for (int index = 0; index < 64; index++)
        if ((memory.before[index + 1] & memory.after[index]) != 0xFF) call(EXIT, 3, 0, 0);
    call(EXIT, 0, 0, 0);
}
