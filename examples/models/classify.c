/* Prints the five likeliest ImageNet classes of a picture, by number, with an exported ResNet-18.
 *
 *   python resnet18.py resnet18.onnx
 *   tecc compile resnet18.onnx --shape image=1x3x224x224 -o resnet18.a
 *   cc -I. classify.c resnet18.a -lm -pthread -o classify
 *   ./classify photo.ppm
 *
 * The picture is a binary PPM file of any size, with 8 bits for each colour.
 */

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "resnet18.h"

enum { SIDE = 224, CLASSES = 1000, SHOWN = 5, LONGEST_SIDE = 1 << 15 };

static float image[3][SIDE][SIDE], logits[CLASSES];

/* Reads a number of the header, and the one blank after it. Gives 0 if there is none that fits. */
static size_t read_number(FILE *file) {
  int c = fgetc(file);
  for (bool is_comment = c == '#'; c != EOF && (is_comment || isspace(c));) {
    c = fgetc(file);
    is_comment = c == '#' || (is_comment && c != '\n');
  }
  size_t number = 0;
  for (; isdigit(c) && number <= LONGEST_SIDE; c = fgetc(file))
    number = number * 10 + (size_t)(c - '0');
  return isspace(c) && number <= LONGEST_SIDE ? number : 0;
}

/* Samples the middle square, and scales the colours as they were in training. */
static bool read_picture(FILE *file) {
  static const float mean[] = {0.485f, 0.456f, 0.406f}, deviation[] = {0.229f, 0.224f, 0.225f};
  if (fgetc(file) != 'P' || fgetc(file) != '6') return false;
  size_t width = read_number(file), height = read_number(file);
  if (!width || !height || read_number(file) != 255) return false;
  unsigned char *pixels = malloc(3 * width * height);
  bool is_whole = pixels && fread(pixels, 3, width * height, file) == width * height;
  size_t square = width < height ? width : height;
  for (size_t y = 0; is_whole && y < SIDE; y++)
    for (size_t x = 0; x < SIDE; x++) {
      size_t row = (height - square) / 2 + y * square / SIDE;
      size_t column = (width - square) / 2 + x * square / SIDE;
      for (size_t c = 0; c < 3; c++)
        image[c][y][x] = (pixels[3 * (row * width + column) + c] / 255.f - mean[c]) / deviation[c];
    }
  free(pixels);
  return is_whole;
}

static int likeliest(void) {
  int best = 0;
  for (int i = 1; i < CLASSES; i++)
    if (logits[i] > logits[best]) best = i;
  return best;
}

int main(int argc, char **argv) {
  if (argc != 2) return fputs("usage: classify PICTURE.ppm\n", stderr), 2;
  FILE *file = fopen(argv[1], "rb");
  if (!file) return perror(argv[1]), 1;
  bool is_read = read_picture(file);
  fclose(file);
  if (!is_read) return fprintf(stderr, "%s is not a whole 8-bit binary PPM file\n", argv[1]), 1;

  /* resnet18.h gives the type and the shape of each argument. */
  DLDataType float32 = {kDLFloat, 32, 1};
  DLTensor input = {image, {kDLCPU, 0}, 4, float32, (int64_t[]){1, 3, SIDE, SIDE}, NULL, 0};
  DLTensor output = {logits, {kDLCPU, 0}, 2, float32, (int64_t[]){1, CLASSES}, NULL, 0};
  if (resnet18(&input, &output)) return fprintf(stderr, "%s\n", tecc_last_error()), 1;

  float most = logits[likeliest()], total = 0;
  for (int i = 0; i < CLASSES; i++) total += expf(logits[i] - most);
  for (int rank = 0; rank < SHOWN; rank++) {
    int best = likeliest();
    printf("class %3d: %6.2f%%\n", best, 100 * expf(logits[best] - most) / total);
    logits[best] = -INFINITY;
  }
}
