"""The recursion of FA and PA (section 2.1 of the supplement), as a graph of memoised states.

A state is one or two residents plus the set of seen alleles, which may not arise again. A seen allele
matters only if it could invade a reachable pair of residents, so many histories share one state. The
"full allele" is the one that carries every mutation.
"""

from typing import NamedTuple

import numpy as np

from evobatch.fgm.model import Vector
from evobatch.fgm.orders.sswm import count_loci
from evobatch.fgm.orders.transitions import (
    EDGE_MUTATION,
    EDGE_PARENT,
    EDGE_TARGET,
    InvasionCache,
    InvasionParameters,
    TransitionGraph,
    build_transition_graph,
)
from evobatch.numerics.arrays import IntArray
from evobatch.numerics.jit import jit_alloc, jit_inline, jit_no_alloc

# A bitset over the alleles of up to eight mutations takes four 64-bit words. A state's row holds the
# bitset of its seen alleles, then the index of its resident pair.
_BITSET_WORDS = _PAIR_COLUMN = 4
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class StateGraph(NamedTuple):
    """A directed acyclic graph of states, whose edges are successful mutations, in compressed rows.

    State 0 is the ancestor alone. A state that can never give rise to the full allele has no edges.
    """

    mutation_count: int
    residents: IntArray  # (states, 2): alleles in ascending order, equal if there is one resident
    first_frequency: Vector  # (states,): frequency of the first resident
    edge_offsets: IntArray  # index of each state's first edge, then the edge count
    edges: IntArray  # with the columns of `TransitionGraph.edges`
    edge_probabilities: Vector  # by edge, conditional on some invasion succeeding
    reverse_topological_order: IntArray  # each state follows all of its successors


@jit_alloc
def build_state_graph(
    parameters: InvasionParameters, invasion_cache: InvasionCache, force_fixation: bool
) -> StateGraph:
    """Return the graph of the states that are reachable from the ancestor.

    A state is one or two resident alleles, with the earlier alleles, which may not arise again. `parameters`
    gives the landscape and how invasion probabilities are computed. `invasion_cache`, from
    `allocate_invasion_cache`, is read and its missing rows are filled in. If `force_fixation` is true, every
    successful invader fixes (FA); otherwise two alleles can stay in balance (PA).
    """
    allele_count = len(parameters.log_fitness)
    transitions, mutation_count = (
        build_transition_graph(parameters, invasion_cache, force_fixation),
        count_loci(allele_count),
    )
    future_invaders = np.zeros((len(transitions.residents), _BITSET_WORDS), np.int64)
    _find_future_invaders(transitions, allele_count - 1, future_invaders)
    capacity, state_count = 1 << count_loci(4 * len(future_invaders)), 0
    while True:
        states, edge_offsets = (
            np.empty((capacity + 1, _BITSET_WORDS + 1), np.int64),
            np.empty(capacity + 1, np.int64),
        )
        edges, edge_probabilities = (
            np.empty((2 * mutation_count * capacity, 3), np.int64),
            np.empty(2 * mutation_count * capacity),
        )
        state_count = _expand_states(
            transitions,
            future_invaders,
            allele_count - 1,
            np.zeros(2 * capacity, np.int64),
            states,
            edge_offsets,
            edges,
            edge_probabilities,
        )
        if state_count:
            break
        capacity *= 4
    residents, first_frequency = np.empty((state_count, 2), np.int64), np.empty(state_count)
    for state in range(state_count):
        pair = states[state, _PAIR_COLUMN]
        residents[state, 0], residents[state, 1] = (
            transitions.residents[pair, 0],
            transitions.residents[pair, 1],
        )
        first_frequency[state] = transitions.first_frequency[pair]
    reverse_order = np.empty(state_count, np.int64)
    _sort_reverse_topologically(edge_offsets, edges, np.zeros(state_count, np.int64), reverse_order)
    return StateGraph(
        mutation_count, residents, first_frequency, edge_offsets, edges, edge_probabilities, reverse_order
    )


@jit_inline
def _contains_allele(bitset: IntArray, allele: int) -> bool:
    """Return whether bit number `allele` is set in `bitset`, a 1-D array of 64-bit words."""
    return bool(bitset[allele >> 6] >> (allele & 63) & 1)


@jit_inline
def _add_allele(bitset: IntArray, allele: int) -> None:
    """Set bit number `allele` in `bitset`, a 1-D array of 64-bit words."""
    bitset[allele >> 6] |= 1 << (allele & 63)


@jit_no_alloc
def _find_future_invaders(transitions: TransitionGraph, full_allele: int, future_invaders: IntArray) -> None:
    """Fill `future_invaders`, of shape (pairs, words), with a bitset for each pair in `transitions`.

    It holds the alleles that can invade the pair, or a later pair from which `full_allele` can arise.
    `full_allele` is the bit mask of all the mutations, and `future_invaders` must start zeroed.
    """
    changed = True
    while changed:
        changed = False
        for pair in range(len(future_invaders) - 1, -1, -1):
            pair_invaders = future_invaders[pair]
            for edge in range(transitions.edge_offsets[pair], transitions.edge_offsets[pair + 1]):
                mutant = transitions.edges[edge, EDGE_PARENT] | 1 << transitions.edges[edge, EDGE_MUTATION]
                changed |= not _contains_allele(pair_invaders, mutant)
                _add_allele(pair_invaders, mutant)
                target_invaders = future_invaders[transitions.edges[edge, EDGE_TARGET]]
                for word in range(_BITSET_WORDS if _contains_allele(target_invaders, full_allele) else 0):
                    changed |= target_invaders[word] & ~pair_invaders[word] != 0
                    pair_invaders[word] |= target_invaders[word]


@jit_no_alloc
def _expand_states(
    transitions: TransitionGraph,
    future_invaders: IntArray,
    full_allele: int,
    hash_table: IntArray,
    states: IntArray,
    edge_offsets: IntArray,
    edges: IntArray,
    edge_probabilities: Vector,
) -> int:
    """Fill `states` and the three edge arrays by breadth-first search of `transitions` from the ancestor.

    `future_invaders`, of shape (pairs, words), is from `_find_future_invaders`, and `full_allele` is the bit
    mask of all the mutations. `hash_table` is zeroed scratch whose length is a power of 2.

    Each row of `states`, of shape (capacity + 1, words + 1), receives a bitset of seen alleles and then a
    pair index. The edges of state s are rows `edge_offsets[s]` up to `edge_offsets[s + 1]` of `edges` (parent
    allele, mutation, target state) and of `edge_probabilities`, which sum to 1 for each state that has edges.

    Return the number of states, or 0 if they exceed the capacity of `states`.
    """
    for column in range(_BITSET_WORDS + 1):
        states[0, column] = 0
    state_index, state_count, edge_count = 0, 1, 0
    edge_offsets[0] = 0
    while state_index < state_count:
        state, total_weight = states[state_index], 0.0
        pair = state[_PAIR_COLUMN]
        for transition in range(
            transitions.edge_offsets[pair],
            transitions.edge_offsets[pair + _contains_allele(future_invaders[pair], full_allele)],
        ):
            parent, mutation, target = (
                transitions.edges[transition, EDGE_PARENT],
                transitions.edges[transition, EDGE_MUTATION],
                transitions.edges[transition, EDGE_TARGET],
            )
            if _contains_allele(state, parent | 1 << mutation):
                continue
            if state_count == len(states) - 1:
                return 0
            successor = states[state_count]
            for word in range(_BITSET_WORDS):
                successor[word] = state[word]
            for side in range(2):
                _add_allele(successor, transitions.residents[pair, side])
            can_complete = _contains_allele(future_invaders[target], full_allele)
            for word in range(_BITSET_WORDS):
                successor[word] &= future_invaders[target, word] if can_complete else 0
            successor[_PAIR_COLUMN] = target
            successor_index = _find_or_insert_state(hash_table, states, state_count)
            state_count += successor_index == state_count
            (
                edges[edge_count, EDGE_PARENT],
                edges[edge_count, EDGE_MUTATION],
                edges[edge_count, EDGE_TARGET],
            ) = (
                parent,
                mutation,
                successor_index,
            )
            edge_probabilities[edge_count] = transitions.edge_weights[transition]
            total_weight += transitions.edge_weights[transition]
            edge_count += 1
        for edge in range(edge_offsets[state_index], edge_count):
            edge_probabilities[edge] /= total_weight
        state_index += 1
        edge_offsets[state_index] = edge_count
    return state_count


@jit_inline
def _find_or_insert_state(hash_table: IntArray, states: IntArray, candidate: int) -> int:
    """Return the index of the first row of `states` that equals row `candidate`, inserting it if new.

    `states` has shape (rows, words + 1). `hash_table` holds row indices, with 0 for an empty slot; its length
    is a power of 2, and it uses linear probing. A new row is inserted there, and gives the result
    `candidate`.
    """
    slot = 0
    for column in range(_BITSET_WORDS + 1):
        slot = (slot ^ states[candidate, column]) * _HASH_MULTIPLIER
        slot ^= slot >> 32
    while True:
        slot &= len(hash_table) - 1
        hash_table[slot] = state_index = hash_table[slot] or candidate
        difference = 0
        for column in range(_BITSET_WORDS + 1):
            difference |= states[state_index, column] ^ states[candidate, column]
        if not difference:
            return int(state_index)
        slot += 1


@jit_no_alloc
def _sort_reverse_topologically(
    edge_offsets: IntArray, edges: IntArray, in_degrees: IntArray, order: IntArray
) -> None:
    """Fill `order` with the states, each after its successors, by Kahn's algorithm over `edges`.

    The edges of state s are rows `edge_offsets[s]` up to `edge_offsets[s + 1]` of `edges`, whose column
    EDGE_TARGET holds the successor. `order` and the zeroed scratch `in_degrees` have shape (states,).
    """
    state_count = len(order)
    for edge in range(edge_offsets[state_count]):
        in_degrees[edges[edge, EDGE_TARGET]] += 1
    write_index = state_count - 1
    order[write_index] = 0
    for read_index in range(state_count - 1, -1, -1):
        for edge in range(edge_offsets[order[read_index]], edge_offsets[order[read_index] + 1]):
            target = edges[edge, EDGE_TARGET]
            in_degrees[target] -= 1
            if not in_degrees[target]:
                write_index -= 1
                order[write_index] = target
