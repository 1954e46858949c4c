"""LISA's response to a binary, link by link at given times, without heterodyning."""

import numpy as np

C, AU, L = 299792458.0, 149597870700.0, 2.5e9


def compute_position(i, t):
    a, b, e = np.sqrt(1.3271244e20 / AU**3) * t, 2 * np.pi * i / 3, L / (2 * np.sqrt(3) * AU)
    return AU * np.array(
        [
            np.cos(a) + e / 2 * (np.cos(2 * a - b) - 3 * np.cos(b)),
            np.sin(a) + e / 2 * (np.sin(2 * a - b) - 3 * np.sin(b)),
            -np.sqrt(3) * e * np.cos(a - b),
        ]
    )


def compute_direct_aet(t, amplitude, f0, fdot, phi0, cos_iota, psi, lon, lat):
    k = -np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    u = np.array([np.sin(lon), -np.cos(lon), 0])
    v = np.array([-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)])
    p, g = amplitude * (1 + cos_iota**2), 2 * amplitude * cos_iota
    plus = -p * np.cos(2 * psi) - 1j * g * np.sin(2 * psi)
    cross = -p * np.sin(2 * psi) + 1j * g * np.cos(2 * psi)

    def compute_link_response(i, j):
        n, s = (
            (compute_position(i, t) - compute_position(j, t)) / L,
            t - k @ compute_position(i, t) / C,
        )
        x = 2 * np.pi * L / C * (f0 + fdot * s)
        h = plus * ((u @ n) ** 2 - (v @ n) ** 2) + 2 * cross * (u @ n) * (v @ n)
        theta, phase = x / 2 * (1 - k @ n), 2 * np.pi * f0 * s + np.pi * fdot * s**2 - phi0
        return -0.5j * x * np.sinc(theta / np.pi) * h * np.exp(1j * (phase - theta))

    d = np.exp(-2j * np.pi * (f0 + fdot * t) * L / C)
    x, y, z = (
        (
            (1 - d**2)
            * (
                compute_link_response(i, i + 2)
                - compute_link_response(i, i + 1)
                + d * (compute_link_response(i + 2, i) - compute_link_response(i + 1, i))
            )
        ).real
        for i in range(3)
    )
    return np.array([(z - x) / 2**0.5, (x - 2 * y + z) / 6**0.5, (x + y + z) / 3**0.5])
