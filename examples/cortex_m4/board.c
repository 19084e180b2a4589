/* Starts a program on qemu's mps2-an386, a Cortex-M4, and reports what each model_run costs.
   The C library reaches the host's files and arguments by semihosting. */
#include <stdint.h>
#include <stdio.h>

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define FPU_ACCESS REGISTER(0xe000ed88)
#define TIMER_CONTROL REGISTER(0x40000000)
#define TIMER_VALUE REGISTER(0x40000004)
/* With -icount shift=0 an instruction takes a nanosecond, and the timer runs at 25 MHz. */
#define INSTRUCTIONS_A_TICK 40
#define STACK_WORDS 4096
#define PAINT 0xa5c3e187

void _start(void);
void _exit(int status);
int __real_model_run(void);

static void reset(void) {
  FPU_ACCESS |= 0xf << 20;
  _start();
}

static void fault(void) { _exit(70); }

/* The first stack's top, then the handlers. */
__attribute__((section(".vectors"), used)) void (*const vectors[])(void) = {(void (*)(void))0x20010000, reset, fault, fault};

/* The linker's --wrap=model_run sends the program's calls here. */
int __wrap_model_run(void) {
  volatile uint32_t* top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (int depth = 1; depth <= STACK_WORDS; ++depth) top[-depth] = PAINT;
  TIMER_VALUE = UINT32_MAX;
  TIMER_CONTROL = 1;
  const int status = __real_model_run();
  const uint32_t ticks = UINT32_MAX - TIMER_VALUE;
  int depth = STACK_WORDS;
  while (depth && top[-depth] == PAINT) --depth;
  printf("%llu instructions, %d bytes of stack\n", 1ull * ticks * INSTRUCTIONS_A_TICK, 4 * depth);
  return status;
}
