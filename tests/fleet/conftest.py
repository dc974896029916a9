import pytest
import torch

from gridse import Scenario, simulate
from gridse.simulation.store import write_simulation


@pytest.fixture(scope="session")
def simulations(tmp_path_factory):
    """Two short histories of bus8, in the folders `north` and `south`."""
    folder = tmp_path_factory.mktemp("simulations")
    for seed, name in enumerate(["north", "south"]):
        write_simulation(simulate("bus8", Scenario(hours=300, seed=seed)), folder / name)
    return folder


@pytest.fixture(autouse=True)
def one_thread():
    """As on the tests' workers: sums split among threads round differently."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
