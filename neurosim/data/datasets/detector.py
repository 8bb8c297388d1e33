"""Simulated collisions in a pixel detector with TrackML's layout: helices in a uniform field, and noise."""

import numpy as np
import pandas as pd

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import spawn_generator, validate_float, validate_int
from neurosim.data.datasets.trackml import BARREL_VOLUME, CLUSTER_COLUMNS, POSITION_COLUMNS, TRUTH_COLUMNS

#: pT = BENDING × the radius of curvature, in GeV and mm, at 2 T.
BENDING = 0.0006
RADII, HALF_LENGTH = (32.0, 72.0, 116.0, 172.0), 490.0
DISCS, DISC_INNER_RADIUS, DISC_OUTER_RADIUS = (600.0, 700.0, 820.0, 960.0, 1100.0, 1300.0, 1500.0), 30.0, 176.0
RESOLUTION, SCATTERING, VERTEX_SPREAD = 0.012, 0.002, 55.0
#: A pixel's size across and along a module, and the thickness of a sensor in the barrel.
PITCH_U, PITCH_V, THICKNESS = 0.05, 0.05625, 0.15


def _measure_hits(
    layer: int, r: Array, phi: Array, z: Array, slope_u: Array, slope_v: Array, rng: np.random.Generator
) -> pd.DataFrame:
    """The hits of crossings at these slopes. Layers count from the barrel's first to the last disc."""
    is_barrel, disc = layer < len(RADII), layer - len(RADII)
    thickness = THICKNESS if is_barrel else 2 * THICKNESS
    slope_u, slope_v = np.minimum(np.abs([slope_u + 0.28 * is_barrel, slope_v]), 10)  # Lorentz drift in the barrel.
    nu = 1 + (thickness * slope_u / PITCH_U + rng.random(len(r))).astype(np.int64)
    nv = 1 + (thickness * slope_v / PITCH_V + rng.random(len(r))).astype(np.int64)
    charge = thickness * np.sqrt(1 + slope_u**2 + slope_v**2) * rng.normal(1, 0.1, len(r))
    volume = np.full(len(r), BARREL_VOLUME) if is_barrel else np.where(z > 0, BARREL_VOLUME + 1, BARREL_VOLUME - 1)
    layer_id = np.full(len(r), 2 * layer + 2) if is_barrel else 2 * np.where(z > 0, disc + 1, len(DISCS) - disc)
    position = {"x": r * np.cos(phi), "y": r * np.sin(phi), "z": z, "volume_id": volume, "layer_id": layer_id}
    return pd.DataFrame({**position, "nu": nu, "nv": nv, "n_cells": nu + nv - 1, "charge": charge})


def _simulate_tracks(count: int, blur: float, rng: np.random.Generator) -> list[pd.DataFrame]:
    sign, phi0, eta = rng.choice([-1, 1], count), rng.uniform(-np.pi, np.pi, count), rng.uniform(-4, 4, count)
    pt, z0 = np.maximum(rng.lognormal(-0.75, 0.7, count), 0.12), rng.normal(0, VERTEX_SPREAD, count)
    rho, slope, path_per_arc = pt / BENDING, np.sinh(eta), np.cosh(eta)
    # A kink moves later hits by its angle × the path since, so the sums of angle and angle × path suffice.
    angles, moments, tables = np.zeros((2, count)), np.zeros((2, count)), []
    for layer, position in enumerate(RADII + DISCS):
        if is_barrel := layer < len(RADII):
            first_arc = 2 * rho * np.arcsin(position / (2 * rho))
            crosses = np.abs(z0 + first_arc * slope) < HALF_LENGTH
        else:
            first_arc = (np.sign(eta) * position - z0) / slope
            r = 2 * rho * np.sin(first_arc / (2 * rho))
            crosses = (first_arc < np.pi * rho) & (r > DISC_INNER_RADIUS) & (r < DISC_OUTER_RADIUS)
        overlap = crosses & (rng.random(count) < (0.25 if is_barrel else 0.6))
        for mask, arc in (crosses, first_arc), (overlap, first_arc + (1.5 if is_barrel else 4 / np.abs(slope))):
            i = np.flatnonzero(mask)
            half_angle, shifts = arc[i] / (2 * rho[i]), angles[:, i] * arc[i] * path_per_arc[i] - moments[:, i]
            shifts[1] *= path_per_arc[i] if is_barrel else 1 / np.tanh(np.abs(eta[i]))
            across, along = shifts + blur * rng.normal(0, RESOLUTION, shifts.shape)
            r, z = 2 * rho[i] * np.sin(half_angle), z0[i] + arc[i] * slope[i]
            phi = phi0[i] - sign[i] * half_angle + across / r
            if is_barrel:
                hits = _measure_hits(
                    layer, r, phi, z + along, sign[i] * np.tan(half_angle), slope[i] / np.cos(half_angle), rng
                )
            else:
                hits = _measure_hits(
                    layer, r + along, phi, z, np.sin(half_angle) / slope[i], np.cos(half_angle) / slope[i], rng
                )
            tables.append(hits.assign(particle_id=i + 1, pt=pt[i], eta=eta[i]))
        kinks = crosses * blur * rng.normal(0, SCATTERING / (pt * path_per_arc), (2, count))
        angles += kinks
        moments += kinks * first_arc * path_per_arc
    return tables


def _simulate_noise(count: int, rng: np.random.Generator) -> list[pd.DataFrame]:
    areas = np.array([2 * r * HALF_LENGTH for r in RADII] + [DISC_OUTER_RADIUS**2 - DISC_INNER_RADIUS**2] * len(DISCS))
    tables = []
    for layer, (position, n) in enumerate(zip(RADII + DISCS, rng.multinomial(count, areas / areas.sum()), strict=True)):
        if is_barrel := layer < len(RADII):
            r, z = np.full(n, position), rng.uniform(-HALF_LENGTH, HALF_LENGTH, n)
        else:
            r = np.sqrt(rng.uniform(DISC_INNER_RADIUS**2, DISC_OUTER_RADIUS**2, n))
            z = position * rng.choice([-1, 1], n)
        incidence = np.arctan(z / r if is_barrel else r / z) + rng.normal(0, 0.4, n)
        hits = _measure_hits(
            layer, r, rng.uniform(-np.pi, np.pi, n), z, np.tan(rng.normal(0, 0.35, n)), np.tan(incidence), rng
        )
        tables.append(hits.assign(particle_id=0, pt=0.0, eta=0.0))
    return tables


def simulate_event(particles: int = 9000, *, noise: float = 0.064, blur: float = 1.0, rng: Seed = None) -> pd.DataFrame:
    """The hits of particles from the beam line, in random order, with the columns of `read_event`.

    Parameters
    ----------
    particles
        The number of particles. The default gives about as many hits as a TrackML event. There are no secondaries.
    noise
        The fraction of hits that belong to no particle.
    blur
        Scales the measurement errors and the scattering; 0 gives exact helices.
    rng
        A seed or a NumPy generator.
    """
    particles, rng = validate_int("particles", particles, 1), spawn_generator(rng)
    if validate_float("noise", noise, 0, 1) == 1:
        raise BadValueError(f"noise is a fraction of all hits, so it must be below 1, not {noise}")
    check_available_memory(
        f"an event of {particles:,} particles", 3000 * particles / (1 - noise), "Use fewer particles, or less noise."
    )
    tables = _simulate_tracks(particles, validate_float("blur", blur, 0), rng)
    hits = pd.concat(tables + _simulate_noise(round(sum(map(len, tables)) * noise / (1 - noise)), rng))
    hits = hits.iloc[rng.permutation(len(hits))].reset_index(drop=True)
    return hits.assign(hit_id=np.arange(1, len(hits) + 1))[list(POSITION_COLUMNS | CLUSTER_COLUMNS | TRUTH_COLUMNS)]
