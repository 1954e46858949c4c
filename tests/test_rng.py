import torch

from torchhyp.rng import create_generator


def draw_uniform(generator):
    return tuple(torch.rand(4, generator=generator, device=generator.device).tolist())


def test_every_bit_of_the_seed_changes_the_stream(device):
    seeds = [1, 2**32 + 1, 2**33 + 1, 2**62 + 1, 2**63 - 1]
    streams = [draw_uniform(create_generator(seed, device)) for seed in seeds]
    assert len(set(streams)) == len(seeds)
    assert streams == [draw_uniform(create_generator(seed, device)) for seed in seeds]
    assert streams[0] == draw_uniform(torch.Generator(device).manual_seed(1))
