// Which face of a mesh each pixel sees. It needs no GPU, so it works in any browser.

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const mix = (a, s, b, t) => a.map((value, axis) => s * value + t * b[axis]);

// The picture's right, its up, and the way to the camera, as in `cave.geometry.camera`.
function axesOf({ azimuth, elevation, theta }) {
  const [a, e, t] = [azimuth, elevation, theta].map((degrees) => (degrees * Math.PI) / 180);
  const right = [Math.cos(a), Math.sin(a), 0];
  const level = [Math.sin(a), -Math.cos(a), 0];
  const up = mix([0, 0, 1], Math.cos(e), level, -Math.sin(e));
  const back = mix(level, Math.cos(e), [0, 0, 1], Math.sin(e));
  return [mix(right, Math.cos(t), up, -Math.sin(t)), mix(right, Math.sin(t), up, Math.cos(t)), back];
}

export class Raster {
  constructor({ vertices, faces }) {
    const extreme = (pick) => vertices.reduce((a, b) => a.map((value, axis) => pick(value, b[axis])));
    const centre = mix(extreme(Math.min), 0.5, extreme(Math.max), 0.5);
    const centred = vertices.map((vertex) => mix(vertex, 1, centre, -1));
    const radius = centred.reduce((most, vertex) => Math.max(most, Math.hypot(...vertex)), 1e-9);
    this.vertices = centred.map((vertex) => vertex.map((value) => value / radius));
    this.faces = faces;
    const crosses = faces.map(([a, b, c]) => {
      const [u, v] = [b, c].map((corner) => mix(this.vertices[corner], 1, this.vertices[a], -1));
      return [0, 1, 2].map((i) => u[(i + 1) % 3] * v[(i + 2) % 3] - u[(i + 2) % 3] * v[(i + 1) % 3]);
    });
    this.areas = crosses.map((cross) => Math.hypot(...cross) / 2);
    this.normals = crosses.map((cross, face) => cross.map((value) => value / (2 * this.areas[face] || 1)));
    // Turning must not change the scale, so it suits the widest and tallest that the mesh gets.
    this.girth = this.vertices.reduce((most, [x, y]) => Math.max(most, Math.hypot(x, y)), 1e-9);
    this.height = this.vertices.reduce((most, [, , z]) => Math.max(most, Math.abs(z)), 0);
  }

  // Each pixel's face or -1, and each face's brightness.
  draw(pose, width, height) {
    const axes = axesOf(pose);
    const [level, tilt] = [Math.abs(axes[1][2]), Math.abs(axes[2][2])];
    const tall = Math.min(1, this.height * level + this.girth * Math.max(tilt, 0.5));
    const scale = 0.45 * Math.min(width / this.girth, height / tall);
    const points = this.vertices.map((vertex) => {
      const nearness = 7 / (7 - dot(vertex, axes[2]));
      const [x, y] = [0, 1].map((axis) => dot(vertex, axes[axis]) * nearness * scale);
      return [width / 2 + x, height / 2 - y, nearness];
    });
    const seen = new Int32Array(width * height).fill(-1);
    const nearest = new Float32Array(width * height);
    this.faces.forEach((corners, face) => {
      const [[ax, ay, az], [bx, by, bz], [cx, cy, cz]] = corners.map((corner) => points[corner]);
      const area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay);
      const [left, right] = [Math.max(0, Math.ceil(Math.min(ax, bx, cx))), Math.min(width - 1, Math.max(ax, bx, cx))];
      const [top, bottom] = [Math.max(0, Math.ceil(Math.min(ay, by, cy))), Math.min(height - 1, Math.max(ay, by, cy))];
      for (let y = top; area && y <= bottom; y++) {
        for (let x = left; x <= right; x++) {
          const u = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area;
          const v = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area;
          const nearness = az + u * (bz - az) + v * (cz - az);
          if (u >= -1e-6 && v >= -1e-6 && u + v <= 1 + 1e-6 && nearness > nearest[y * width + x]) {
            nearest[y * width + x] = nearness;
            seen[y * width + x] = face;
          }
        }
      }
    });
    const light = mix(mix(axes[0], -0.35, axes[1], 0.6), 1, axes[2], 0.72);
    // A user's mesh may be wound either way.
    const shades = this.normals.map((n) => 0.62 + 0.4 * Math.max(0, dot(n, light) * Math.sign(dot(n, axes[2]))));
    return { seen, shades };
  }

  creased(a, b) {
    return Math.abs(dot(this.normals[a], this.normals[b])) < 0.5;
  }
}
