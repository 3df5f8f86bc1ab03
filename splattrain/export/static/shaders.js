// These follow backends/reference.py, which has the reasons for the constants.

const QUADS_PER_INSTANCE = 256; // GPUs run tiny instances slowly

const SPLAT_VERTEX_SHADER = `#version 300 es
precision highp float;
precision highp int;
precision highp usampler2D;

uniform usampler2D gaussians; // laid out by unpack.js
uniform usampler2D order;
uniform int count, texelsEach, bands;
uniform bool antialiased;
uniform float logScaleStep, baseColourStep, harmonicStep;
uniform mat3 toCamera;
uniform vec3 eye;
uniform vec2 size, focal, centre;
uniform float near;
uniform bool hasBox;
uniform mat3 toBox;
uniform vec3 boxLow, boxHigh;

out vec2 deviations; // from the Gaussian's centre, along its axes on the screen
flat out vec4 colourAndOpacity;

const float BLUR = 0.3;
const float SMALLEST_ALPHA = 1.0 / 255.0;
const float JACOBIAN_MARGIN = 0.15;
const float DIMMED_OPACITY = 0.15; // so that the box's contents show through
const float DIMMED_BRIGHTNESS = 0.4;

uvec4 texel(usampler2D table, int index) {
  int width = textureSize(table, 0).x;
  return texelFetch(table, ivec2(index % width, index / width), 0);
}

vec4 withSigns(uvec4 codes) {
  return vec4(ivec4(codes >> 1) ^ -ivec4(codes & 1u));
}

vec4 bytesOf(uint word) {
  return withSigns(uvec4(word, word >> 8, word >> 16, word >> 24) & 0xFFu);
}

vec3 shortsOf(uvec2 words) {
  return withSigns(uvec4(words.x, words.x >> 16, words.y, 0) & 0xFFFFu).xyz;
}

/** What three words give: four harmonics, each with three channels. */
vec3 weighted(uint first, uint second, uint third, vec4 basis) {
  return mat4x3(bytesOf(first), bytesOf(second), bytesOf(third)) * basis;
}

vec3 harmonicsOf(int row, vec3 direction) {
  float x = direction.x, y = direction.y, z = direction.z;
  uvec4 a = bands > 1 ? texel(gaussians, row + 2) : uvec4(0);
  uvec4 b = bands > 4 ? texel(gaussians, row + 3) : uvec4(0);
  uvec4 c = bands > 9 ? texel(gaussians, row + 4) : uvec4(0);
  return weighted(a.x, a.y, a.z, vec4(-0.48860251 * y, 0.48860251 * z, -0.48860251 * x, 1.09254843 * x * y))
    + weighted(a.w, b.x, b.y, vec4(
        -1.09254843 * y * z,
        0.31539157 * (3.0 * z * z - 1.0),
        -1.09254843 * x * z,
        0.54627422 * (x * x - y * y)))
    + weighted(b.z, b.w, c.x, vec4(
        -0.59004359 * y * (3.0 * x * x - y * y),
        2.89061144 * x * y * z,
        -0.45704580 * y * (5.0 * z * z - 1.0),
        0.37317633 * z * (5.0 * z * z - 3.0)))
    + weighted(c.y, c.z, c.w, vec4(
        -0.45704580 * x * (5.0 * z * z - 1.0),
        1.44530572 * z * (x * x - y * y),
        -0.59004359 * x * (x * x - 3.0 * y * y),
        0.0));
}

mat3 rotationOf(vec4 quaternion) {
  float w = quaternion.x, x = quaternion.y, y = quaternion.z, z = quaternion.w;
  return mat3(
    1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y + w * z), 2.0 * (x * z - w * y),
    2.0 * (x * y - w * z), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z + w * x),
    2.0 * (x * z + w * y), 2.0 * (y * z - w * x), 1.0 - 2.0 * (x * x + y * y));
}

bool isOutsideBox(vec3 mean) {
  vec3 coordinates = toBox * mean;
  return hasBox && (any(lessThan(coordinates, boxLow)) || any(greaterThan(coordinates, boxHigh)));
}

void main() {
  gl_Position = vec4(0, 0, 2, 1); // clipped, unless it is set again
  int place = gl_InstanceID * ${QUADS_PER_INSTANCE} + gl_VertexID / 4;
  if (place >= count) return;
  int row = int(texel(order, place).x) * texelsEach;
  uvec4 pose = texel(gaussians, row);
  vec3 ray = uintBitsToFloat(pose.xyz) - eye;
  vec3 point = toCamera * ray;
  if (point.z < near) return;

  uvec4 looks = texel(gaussians, row + 1);
  vec3 scales = exp(logScaleStep * shortsOf(looks.xy));
  vec2 tangent = point.xy / point.z;
  vec2 held = clamp(tangent, (-JACOBIAN_MARGIN * size - centre) / focal, ((1.0 + JACOBIAN_MARGIN) * size - centre) / focal);
  mat3 axes = toCamera * rotationOf(normalize(bytesOf(pose.w)));
  vec3 across = vec3(1, 0, -held.x) * axes * scales * (focal.x / point.z);
  vec3 down = vec3(0, 1, -held.y) * axes * scales * (focal.y / point.z);
  float xx = dot(across, across), xy = dot(across, down), yy = dot(down, down);
  vec3 normal = cross(across, down);
  float sharpDeterminant = dot(normal, normal); // xx * yy - xy * xy, which for a needle would lose all its digits
  float blurredDeterminant = sharpDeterminant + BLUR * (xx + yy + BLUR);

  float opacity = float((looks.y >> 16) & 0xFFu) / 255.0;
  if (antialiased) opacity *= sqrt(sharpDeterminant / blurredDeterminant);
  bool isDimmed = isOutsideBox(uintBitsToFloat(pose.xyz));
  if (isDimmed) opacity *= DIMMED_OPACITY;
  if (!(opacity > SMALLEST_ALPHA)) return;
  float reach = sqrt(2.0 * log(opacity / SMALLEST_ALPHA));
  float halfGap = length(vec2((xx - yy) / 2.0, xy));
  float longVariance = (xx + yy) / 2.0 + halfGap + BLUR;
  vec2 pixel = tangent * focal + centre;
  if (any(greaterThan(abs(pixel - size / 2.0), size / 2.0 + reach * sqrt(vec2(xx, yy) + BLUR)))) return;

  vec2 longAxis = xx >= yy ? vec2(halfGap + (xx - yy) / 2.0, xy) : vec2(xy, halfGap + (yy - xx) / 2.0);
  longAxis = halfGap > 1e-6 ? normalize(longAxis) : vec2(1, 0);
  deviations = reach * (2.0 * vec2(gl_VertexID & 1, (gl_VertexID >> 1) & 1) - 1.0);
  pixel += longAxis * sqrt(longVariance) * deviations.x;
  pixel += vec2(-longAxis.y, longAxis.x) * sqrt(blurredDeterminant / longVariance) * deviations.y;
  gl_Position = vec4((2.0 * pixel / size - 1.0) * vec2(1, -1), 0, 1);

  vec3 fromGreen = 0.28209479 * baseColourStep * shortsOf(looks.zw) + harmonicStep * harmonicsOf(row, normalize(ray));
  vec3 colour = max(0.5 + fromGreen.x + vec3(fromGreen.y, 0, fromGreen.z), 0.0);
  colourAndOpacity = vec4(isDimmed ? DIMMED_BRIGHTNESS * colour.ggg : colour, opacity);
}`;

const SPLAT_FRAGMENT_SHADER = `#version 300 es
precision highp float;

in vec2 deviations;
flat in vec4 colourAndOpacity;
out vec4 result;

const float SMALLEST_ALPHA = 1.0 / 255.0;
const float LARGEST_ALPHA = 0.999;

void main() {
  float alpha = min(LARGEST_ALPHA, colourAndOpacity.a * exp(-0.5 * dot(deviations, deviations)));
  if (alpha < SMALLEST_ALPHA) discard;
  result = vec4(colourAndOpacity.rgb, 1) * alpha;
}`;
