/* Two embedded models in one C program: `pick` gathers from a table, and `count` has state. */
#include <stdio.h>

#include "count.h"
#include "pick.h"

static void pick(int32_t index) {
  float found = 0;
  pick_set_input(0, &index, sizeof index);
  const pick_status status = pick_run();
  const pick_status copied = pick_get_output(0, &found, sizeof found);
  printf("pick %d %d %g\n", status, copied, found);
}

static void count(void) {
  *(float*)count_input(0) = 1;
  const count_status status = count_run();
  printf("count %d %g\n", status, *(const float*)count_output(0));
}

int main(void) {
  char byte = 0;
  const pick_tensor* input = pick_input_info(0);
  printf("%s %s %d %d\n", input->name, input->type, input->rank, (int)input->bytes);
  printf("errors %d %d %d\n", pick_set_input(PICK_INPUTS, &byte, 1), pick_set_input(0, &byte, 1), pick_run());
  printf("null %d %d\n", !pick_output(0), !pick_input(1));
  pick(2), pick(3), pick(0);
  count(), count(), count_reset(), count();
  return 0;
}
