"""Random organs, vessels, lesions, spots and texture, for any model and prior."""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.networks.spatial.scenes.fields import Rng, log_uniform, share_above, smooth_field
from ivim_bnnet.physics.model import Model, Role
from ivim_bnnet.physics.priors import Prior, draw_units, values_at

# The std of the logarithm between tissues. Differences within one tissue are in proportion.
_VARIETY = {Role.DIFFUSION: 0.45, Role.FRACTION: 0.8, Role.PERFUSION: 0.7}
_OTHER_VARIETY = 0.45
# Smoothing a lesion away is worse than leaving noise, so these count more than their number.
_LESION_WEIGHT = 3.0
_SMALL = 4.5  # voxels: the radius up to which a lesion does


class Tissue(NamedTuple):
    values: np.ndarray  # (parameters and S0, x, y, z); S0 is about 1
    importance: np.ndarray  # (x, y, z): of each voxel in the loss
    # Unlike tissues that share voxels without blending: the values and the share of each.
    layers: tuple[tuple[np.ndarray, np.ndarray], ...] = ()


def draw_tissue(
    rng: Rng, model: Model, prior: Prior, shape: tuple[int, ...], spacing: np.ndarray
) -> Tissue:
    painter = _Painter(rng, model, prior, shape, spacing)
    kind = rng.random()
    if kind < 0.04:  # curves that only happen to be stored as an image
        values = painter.from_prior(int(np.prod(shape))).reshape(-1, *shape)
        values[-1] = values[-1] ** rng.integers(2)
        return Tissue(values, painter.importance)
    painter.add_organs()
    painter.add_texture()
    painter.add_lesions()
    painter.add_spots()
    values = painter.within_prior(painter.values)
    if kind < 0.08:
        return Tissue(
            rng.permutation(values.reshape(len(values), -1), axis=1).reshape(values.shape),
            np.ones(shape),
        )
    layers = [(values, np.ones(shape))]
    for _ in range(rng.choice(3, p=[0.45, 0.4, 0.15])):
        other, share = painter.draw_layer()
        layers = [*((x, s * (1 - share)) for x, s in layers), (other, share)]
        values = painter.mix(values, other, share)
    if rng.random() < 0.75:  # air
        body = 1e-4 + painter.region(rng.uniform(8, 25), rng.uniform(-1.2, -0.3))
        layers = [(x, s * body) for x, s in layers]
        values = np.concatenate([values[:-1], values[-1:] * body])
    return Tissue(painter.within_prior(values), painter.importance, tuple(layers))


class _Painter:
    def __init__(
        self, rng: Rng, model: Model, prior: Prior, shape: tuple[int, ...], spacing: np.ndarray
    ) -> None:
        self.rng, self.model, self.prior, self.shape, self.spacing = (
            rng,
            model,
            prior,
            shape,
            spacing,
        )
        self.roles = [*(p.role for p in model.parameters), Role.OTHER]
        self.variety = np.array([_VARIETY.get(role, _OTHER_VARIETY) for role in self.roles])
        self.low, self.high = np.array([*((s.low, s.high) for s in prior.values()), (0, 1e3)]).T
        self.sharp = rng.random() < 0.15  # as in digital phantoms: no voxel holds two tissues
        self.prior_share = rng.choice([0.1, 0.4, 1.0], p=[0.5, 0.3, 0.2])
        # The tissues of one body resemble each other: some of their variety is common to them.
        self.likeness = rng.uniform(0, 0.8) * rng.integers(2)
        self.kin = rng.normal(0, self.variety)
        self.unperfused = rng.choice([0.0, 0.15, 1.0], p=[0.6, 0.35, 0.05])
        self.upright = rng.random() < 0.12  # the same in every slice, as tubes and limbs are
        self.values = self.new_tissue() * np.ones(shape)
        self.roughness = self.rough(self.values) * np.ones(shape)
        self.importance = np.ones(shape)

    def from_prior(self, count: int) -> np.ndarray:
        drawn = values_at(self.prior, draw_units(self.model, self.prior, count, self.rng))
        return np.array([*drawn, self.rng.lognormal(0, 0.5, count)])

    def new_tissue(self) -> np.ndarray:
        """(parameters and S0, 1, 1, 1): from the prior, or about the model's typical values."""
        drawn = self.from_prior(1)[:, 0]
        typical = np.array([*(p.typical for p in self.model.parameters), 1])
        own = self.rng.normal(0, self.variety * (1 - self.likeness) ** 0.5)
        near = typical * np.exp(own + self.kin * self.likeness**0.5 - self.variety**2 / 2)
        usable = (self.low >= 0) & (self.low < near) & (near < self.high)
        chosen = np.where(usable & (self.rng.random() > self.prior_share), near, drawn)
        chosen = chosen.reshape(-1, 1, 1, 1)
        return self.still(chosen) if self.rng.random() < self.unperfused else chosen

    def still(self, values: np.ndarray) -> np.ndarray:
        """Without perfusion."""
        return np.where(self.having(Role.FRACTION), self.low.reshape(-1, 1, 1, 1), values)

    def having(self, role: Role) -> np.ndarray:
        return np.reshape([each is role for each in self.roles], (-1, 1, 1, 1))

    def rough(self, values: np.ndarray) -> float:
        """1, or 0 for a liquid or a gel, which has no texture."""
        return float((self.still(values) != values).any() or self.rng.random() < 0.3)

    def draw_layer(self) -> tuple[np.ndarray, np.ndarray]:
        """Mostly fluid, which is bright and quick: in pools, or in sheets as thin as a voxel."""
        rng, values = self.rng, self.new_tissue()
        if rng.random() < 0.7:
            values = np.where(self.having(Role.DIFFUSION), rng.uniform(1.8e-3, 3.4e-3), values)
            values[-1] = log_uniform(rng, 0.7, 4) * np.median(self.values[-1])
            values = self.still(values)
        texture = self.rough(values) * rng.uniform(0, 0.3) * self.variety
        change = np.array([x * self.field(log_uniform(rng, 2, 15)) for x in texture])
        values = self.within_prior(self.varied(values, change))
        if rng.random() < 0.5:
            share = self.region(log_uniform(rng, 1.2, 10), rng.uniform(0.5, 1.7))
        else:
            share = self.region(log_uniform(rng, 3, 15), rng.normal(), rng.uniform(0.5, 3))
        self.importance += share * (1 - self.importance)
        return values, share

    def varied(self, values: np.ndarray, change: np.ndarray) -> np.ndarray:
        """By a factor of exp(change), or by that amount where a parameter may be negative."""
        signed = (self.low < 0).reshape(-1, *[1] * (values.ndim - 1))
        return np.where(signed, values + change, values * np.exp(change))

    def within_prior(self, values: np.ndarray) -> np.ndarray:
        """Reflected at the bounds, since clipping would pile voxels up there."""
        low, high = self.low.reshape(-1, 1, 1, 1), self.high.reshape(-1, 1, 1, 1)
        safe = np.abs(values) + 1e-12
        values = np.where(values > high, high**2 / safe, values)
        return np.clip(np.where((values < low) & (low > 0), low**2 / safe, values), low, high)

    def field(self, millimetres: float) -> np.ndarray:
        return smooth_field(self.rng, self.shape, millimetres / self.spacing)

    def region(self, voxels: float, level: float, thickness: float | None = None) -> np.ndarray:
        """Each voxel's share in a random region of about this size, or in a sheet around one."""
        size = voxels * self.spacing[0]
        field = self.field(size) + self.rng.uniform(0, 0.15) * self.field(size / 4)
        if self.upright:
            field = np.broadcast_to(field[..., :1], self.shape)
        share = share_above(field, level)
        if thickness is not None:
            share -= share_above(field, level + thickness / voxels)
        return share.round() if self.sharp else share

    def mix(self, old: np.ndarray, new: np.ndarray, share: np.ndarray) -> np.ndarray:
        """Each tissue counts by its signal, and for a perfusion rate by its fast signal."""
        weights = np.array([(1 - share) * old[-1], share * new[-1]]) + 1e-12
        mixed = (weights[0] * old + weights[1] * new) / weights.sum(axis=0)
        mixed[-1] = weights.sum(axis=0)
        for i in (i for i, role in enumerate(self.roles) if role is Role.PERFUSION):
            fraction = self.roles.index(Role.FRACTION)
            a, b = weights[0] * (old[fraction] + 1e-4), weights[1] * (new[fraction] + 1e-4)
            mixed[i] = old[i] * (new[i] / old[i]) ** (b / (a + b))
        return mixed

    def add_organs(self) -> None:
        rng, unevenness = self.rng, self.rng.uniform(0, 0.4)
        for _ in range(rng.integers(0, 10)):
            if (kind := rng.random()) < 0.68:
                share = self.region(log_uniform(rng, 3, 20), rng.uniform(0.2, 1.4))
            elif kind < 0.77:  # folded into its surroundings, as a cortex is
                share = self.region(log_uniform(rng, 1.2, 3), rng.uniform(-0.3, 0.8))
            else:
                share = self.region(log_uniform(rng, 5, 20), rng.normal(), rng.uniform(0.3, 3))
                if rng.random() < 0.6:  # where two sheets cross, a vessel
                    share *= self.region(10, rng.normal(0, 0.5), rng.uniform(1, 4))
            new = self.new_tissue()
            self.values = self.mix(self.values, new, share)
            roughness = self.rough(new) * rng.lognormal(0, unevenness)
            self.roughness += share * (roughness - self.roughness)

    def add_texture(self) -> None:
        """A few scales, from finer than a voxel to a whole organ, in random proportions."""
        rng, count = self.rng, len(self.values)
        self.values[-1] *= np.exp(rng.uniform(0, 0.3) * rng.integers(2) * self.field(60))  # coils
        if rng.random() < 0.06:
            return
        scales = log_uniform(rng, 0.8, 3) * log_uniform(rng, 2, 3.5) ** np.arange(4)
        shares = rng.dirichlet(np.array([1.4, 1.3, 1.2, 0.5]) * log_uniform(rng, 0.7, 6))
        fields = []
        for _ in range(count):
            own = rng.dirichlet(0.01 + 30 * shares)
            fields.append(sum(w**0.5 * self.field(mm) for w, mm in zip(own, scales, strict=True)))
        mixing = np.eye(count) + rng.normal(0, rng.choice([0, 0.2, 0.5]), (count, count))
        mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
        strength = rng.lognormal(np.log(0.22), 0.7) * self.variety * rng.lognormal(0, 0.5, count)
        patchy = np.exp(rng.choice([0, 0, 0.2, 0.5]) * self.field(log_uniform(rng, 4, 30)))
        change = np.tensordot(mixing * np.minimum(strength, 0.7)[:, None], fields, 1)
        self.values = self.varied(self.values, np.clip(change * self.roughness * patchy, -2.5, 2.5))

    def contrast(self, count: int, spared: float) -> np.ndarray:
        """(parameters and S0, count). Some parameters stay, and often S0: unseen at b = 0."""
        rng = self.rng
        change = rng.normal(0, 1.15 * self.variety, (count, len(self.variety))).T
        change[rng.random(change.shape) < spared] = 0
        change[-1, rng.random(count) < 0.4] = 0
        only = np.arange(len(change))[:, None] == rng.integers(len(change) - 1, size=count)
        change *= np.where(rng.random(count) < 0.25, 1.3 * only, 1)
        return change

    def add_lesions(self) -> None:
        rng, within = self.rng, np.array([-1, 0, 1]) / 3
        count = rng.poisson(log_uniform(rng, 2, 40) * np.prod(self.shape) / 14000)
        for change in self.contrast(count, 0.15).T:
            radius = (
                log_uniform(rng, 0.9, _SMALL) if rng.random() < 0.95 else rng.uniform(_SMALL, 9)
            )
            radii = radius * self.spacing[0] * rng.lognormal(0, 0.15, 3) / self.spacing
            centre = rng.uniform(-0.5, np.array(self.shape) - 0.5)
            box = [
                np.arange(max(int(c - r), 0), min(int(c + r + 2), n))
                for c, r, n in zip(centre, radii, self.shape, strict=True)
            ]
            offsets = [
                ((i[:, None] + within).ravel() - c) / r
                for i, c, r in zip(box, centre, radii, strict=True)
            ]
            inside = np.less(sum(x**2 for x in np.ix_(*offsets)), 1)
            share = inside.reshape(len(box[0]), 3, len(box[1]), 3, -1, 3).mean(axis=(1, 3, 5))
            share, at = share.round() if self.sharp else share, np.ix_(*box)
            old = self.values[:, *at]
            new = self.within_prior(self.varied(old, change[:, None, None, None]))
            self.values[:, *at] = self.mix(old, new, share)
            if radius < _SMALL:
                self.importance[at] = np.maximum(self.importance[at], _LESION_WEIGHT * share)

    def add_spots(self) -> None:
        at = self.rng.random(self.shape) < log_uniform(self.rng, 1e-3, 8e-3)
        self.values[:, at] = self.varied(self.values[:, at], 1.3 * self.contrast(at.sum(), 0.5))
        self.importance[at] = _LESION_WEIGHT
