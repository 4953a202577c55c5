"""Actors that run functions as the ranks of a process group."""

import torch.distributed as dist

import daglane


@daglane.remote
class Rank:
    def run(self, function, *args):
        return function(*args)

    def other(self, function, *args):
        return function(*args)


def start_ranks(nodes, **options):
    ranks = [Rank.options(node=node, num_cpus=1).remote() for node in nodes]
    daglane.torch.init_process_group(ranks, **options)
    return ranks


def on_each(ranks, function, *args):
    return daglane.get([each.run.remote(function, *args) for each in ranks], timeout=240)


def place():
    return dist.get_rank(), dist.get_world_size()
