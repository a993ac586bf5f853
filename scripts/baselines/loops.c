/* The benchmark's loops in scalar C. Each returns the mean squared tracking error. */
#include <math.h>
#include <stddef.h>

static const double dt = 1e-3;

/* Van der Pol oscillator */

static double bias(double q, double dq) { return 150 * q + (0.1 - 2 * (0.64 - q * q)) * dq; }

static int box(double x, double half_range) {
  double index = floor((x + half_range) * (16 / half_range));
  return index < 0 ? 0 : index > 31 ? 31 : (int)index;
}

/* Each of the 32^3 cells holds e_A[4], e_B[4] and the angle. */
static double rotated(const double *cells, double q, double dq, double ddq) {
  const double *e_a = cells + 9 * ((box(q, 2) * 32 + box(dq, 20)) * 32 + box(ddq, 200));
  const double *e_b = e_a + 4, angle = e_a[8];
  double last = sqrt(5000.0 * 5000.0 - q * q - dq * dq - ddq * ddq);
  double a = e_a[0] * q + e_a[1] * dq + e_a[2] * ddq + e_a[3] * last;
  double b = e_b[0] * q + e_b[1] * dq + e_b[2] * ddq + e_b[3] * last;
  return q + sin(angle) * (e_a[0] * b - e_b[0] * a) + (cos(angle) - 1) * (e_a[0] * a + e_b[0] * b);
}

double oscillator(const double *gains, const double *cells) {
  const double lambda = gains[0], push = gains[1], width = gains[2];
  double q = 0.001, dq = 15.001, integral = 0, force = 0, squares = 0;
  for (int k = 0; k <= 10000; k++) {
    double phase = 10 * (k * dt), target = 1.5 * sin(phase);
    double e = target - q, de = 15 * cos(phase) - dq;
    double surface = lambda * (lambda * integral + 2 * e) + de;
    double wanted = -100 * target + lambda * (lambda * e + 2 * de) + push * tanh(surface / width);
    double command = cells ? rotated(cells, q, dq, wanted) : 1.5 * wanted + bias(q, dq);
    force += 0.025 * (command - force);
    double ddq = (force - bias(q, dq)) / 1.5;
    squares += e * e;
    integral += dt * e;
    q += dt * dq;
    dq += dt * ddq;
  }
  return squares / 10001;
}

/* Two-link arm */

enum { NEURONS = 30 };
typedef struct { double q1, q2, dq1, dq2; } Arm;

static inline Arm slope(Arm x, double u1, double u2) {
  double inertia = 1.06 * cos(x.q2), swing = 1.06 * sin(x.q2), tip = 24.06 * cos(x.q1 + x.q2);
  double m11 = 3.82 + 2 * inertia, m12 = 0.71 + inertia, m22 = 0.71;
  double net1 = u1 + swing * x.dq2 * (2 * x.dq1 + x.dq2) - 81.82 * cos(x.q1) - tip;
  double net2 = u2 - swing * x.dq1 * x.dq1 - tip;
  double determinant = m11 * m22 - m12 * m12;
  return (Arm){x.dq1, x.dq2, (m22 * net1 - m12 * net2) / determinant,
               (m11 * net2 - m12 * net1) / determinant};
}

static inline Arm moved(Arm x, double h, Arm s) {
  return (Arm){x.q1 + h * s.q1, x.q2 + h * s.q2, x.dq1 + h * s.dq1, x.dq2 + h * s.dq2};
}

double arm(const double *gains, const Arm *centres) {
  const double kv = gains[0], lambda = gains[1], rate = gains[2];
  double weights1[NEURONS] = {0}, weights2[NEURONS] = {0}, squares = 0;
  Arm x = {0, 0, 0, 0};
  for (int k = 0; k <= 8000; k++) {
    double sine = M_PI / 6 * sin(2 * (k * dt)), cosine = M_PI / 6 * cos(2 * (k * dt));
    Arm e = {sine - x.q1, cosine - x.q2, 2 * cosine - x.dq1, -2 * sine - x.dq2};
    double r1 = e.dq1 + lambda * e.q1, r2 = e.dq2 + lambda * e.q2;
    double v1 = kv * r1 + lambda * e.dq1 - 4 * sine, v2 = kv * r2 + lambda * e.dq2 - 4 * cosine;
    for (size_t i = 0; i < NEURONS; i++) {
      Arm d = moved(x, -1, centres[i]);
      double phi = exp(-0.125 * (d.q1 * d.q1 + d.q2 * d.q2 + d.dq1 * d.dq1 + d.dq2 * d.dq2));
      weights1[i] -= dt * rate * r1 * phi;
      weights2[i] -= dt * rate * r2 * phi;
      v1 -= phi * weights1[i];
      v2 -= phi * weights2[i];
    }
    double inertia = 1.06 * cos(x.q2), m12 = 0.71 + inertia;
    double u1 = (3.82 + 2 * inertia) * v1 + m12 * v2, u2 = m12 * v1 + 0.71 * v2;
    Arm a = slope(x, u1, u2), b = slope(moved(x, dt / 2, a), u1, u2);
    Arm c = slope(moved(x, dt / 2, b), u1, u2), d = slope(moved(x, dt, c), u1, u2);
    x = moved(x, dt / 6, moved(moved(moved(a, 2, b), 2, c), 1, d));
    squares += e.q1 * e.q1 + e.q2 * e.q2;
  }
  return squares / (2 * 8001);
}
