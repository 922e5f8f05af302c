"""The linear booster's passes over rows: scores, gradients and Gram matrices."""

from typing import Any

import numpy as np

from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, intrinsics, stack_array
from gbdt_sk._backends.cpu.runtime.intrinsics import PRODUCT_COLUMNS, PRODUCT_ROWS, pointer_at
from gbdt_sk._backends.linear_layout import DEALT_ROWS, Matrix, Moments, Product
from gbdt_sk._backends.maths.linear import second_derivative
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.structs import Float64, Pointer

TILE_ROWS = DEALT_ROWS // 4
PRODUCT_TASK_ROWS = 32 * TILE_ROWS


@inline
def _or_zero(value: float) -> float:
    return np.float64(value) if value == value else 0.0


@inline
def _add_dense_products(
    matrix: Matrix,
    values: Pointer[Any],
    coefficients: Pointer[Float64],
    sums: Pointer[Float64],
    count: int,
) -> None:
    """Rows are the inner loop, so that no addition waits for the one before."""
    stride = matrix.row_stride
    for feature in range(matrix.n_features):
        column = advance(values, feature * matrix.column_stride)
        first = advance(coefficients, matrix.first_terms[feature])
        if matrix.is_categorical[feature]:
            for row in range(count):
                category = column[row * stride]
                if category == category:
                    sums[row] += first[np.int32(category)]
        else:
            coefficient = first[0]
            for row in range(count):
                sums[row] += _or_zero(column[row * stride]) * coefficient


@inline
def _add_row_products(
    matrix: Matrix, values: Pointer[Any], coefficients: Pointer[Float64], sums: Pointer[Float64]
) -> None:
    """The same for a whole tile of contiguous rows of numbers: four at a time, in memory order."""
    stride = matrix.row_stride
    for row in range(0, TILE_ROWS, 4):
        a, b, c, d = sums[row], sums[row + 1], sums[row + 2], sums[row + 3]
        for ahead in range(0, 4 * stride if stride == matrix.n_features else 0, 8):
            intrinsics.prefetch(values, (row + 8) * stride + ahead)
        for feature in range(matrix.n_features):
            cells, coefficient = advance(values, row * stride + feature), coefficients[1 + feature]
            a += _or_zero(cells[0]) * coefficient
            b += _or_zero(cells[stride]) * coefficient
            c += _or_zero(cells[2 * stride]) * coefficient
            d += _or_zero(cells[3 * stride]) * coefficient
        sums[row], sums[row + 1], sums[row + 2], sums[row + 3] = a, b, c, d


@inline
def _multiply(product: Product, values: Pointer[Any], start: int, count: int) -> None:
    matrix = product.matrix
    sums = stack_array(TILE_ROWS, np.float64)
    for output in range(product.n_outputs):
        coefficients = advance(product.coefficients, output * matrix.n_terms)
        if matrix.is_sparse:
            features, starts = matrix.features, advance(matrix.row_starts, start)
            for row in range(count):
                total = coefficients[0]
                for entry in range(starts[row], starts[row + 1]):
                    total += _or_zero(values[entry]) * coefficients[1 + features[entry]]
                sums[row] = total
        else:
            for row in range(count):
                sums[row] = coefficients[0]
            first_row = advance(values, start * matrix.row_stride)
            if count == TILE_ROWS and matrix.column_stride == 1 and not matrix.has_categories:
                _add_row_products(matrix, first_row, coefficients, sums)
            else:
                _add_dense_products(matrix, first_row, coefficients, sums, count)
        for row in range(count):
            cell = output * matrix.n_rows + start + row
            product.scores[cell] = sums[row] + (product.offsets[cell] if product.has_offsets else 0)


@Kernel
def multiply_rows(product: Product, task: int) -> None:
    matrix = product.matrix
    stop = lesser((task + 1) * PRODUCT_TASK_ROWS, matrix.n_rows)
    for start in range(task * PRODUCT_TASK_ROWS, stop, TILE_ROWS):
        count = lesser(TILE_ROWS, stop - start)
        if matrix.is_float32:
            _multiply(product, pointer_at(matrix.values, np.float32), start, count)
        else:
            _multiply(product, pointer_at(matrix.values, np.float64), start, count)


@inline
def _expand_row(moments: Moments, values: Pointer[Any], row: int, terms: Pointer[Float64]) -> None:
    """Write a row's terms, scaled and centred."""
    matrix, scales, centres = moments.matrix, moments.scales, moments.centres
    stride, cells = matrix.column_stride, advance(values, row * matrix.row_stride)
    if matrix.is_sparse or matrix.has_categories:
        for term in range(matrix.n_terms):
            terms[term] = 0.0
    if matrix.is_sparse:
        for entry in range(matrix.row_starts[row], matrix.row_starts[row + 1]):
            term = 1 + matrix.features[entry]
            terms[term] = _or_zero(values[entry]) * scales[term] - centres[term]
    elif matrix.has_categories:
        for feature in range(matrix.n_features):
            term, value = matrix.first_terms[feature], cells[feature * stride]
            if not matrix.is_categorical[feature]:
                terms[term] = _or_zero(value) * scales[term] - centres[term]
            elif value == value:
                terms[term + int(value)] = 1.0
    else:
        for term in range(1, matrix.n_terms):
            terms[term] = _or_zero(cells[(term - 1) * stride]) * scales[term] - centres[term]
    terms[0] = 1.0


@Kernel
def sum_moments(moments: Moments, part: int) -> None:
    """Sum one part of the rows. Parts depend on the data alone, so threads change no bit."""
    matrix, rows, width = moments.matrix, moments.rows, moments.width
    n_terms, size = matrix.n_terms, moments.height * width
    tile = advance(moments.tiles, part * 2 * TILE_ROWS * width)
    weighted = advance(tile, TILE_ROWS * width)
    sums = advance(moments.sums, part * (moments.n_pairs or rows.n_outputs) * size)
    for start in range(0, matrix.n_rows, TILE_ROWS):
        if start // DEALT_ROWS % moments.n_parts != part:
            continue
        count = lesser(TILE_ROWS, matrix.n_rows - start)
        for row in range(count):
            terms = advance(tile, row * width)
            if matrix.is_float32:
                _expand_row(moments, pointer_at(matrix.values, np.float32), start + row, terms)
            else:
                _expand_row(moments, pointer_at(matrix.values, np.float64), start + row, terms)
            for output in range(0 if moments.n_pairs else rows.n_outputs):
                gradient = rows.quantities[(1 + 2 * output) * rows.n_rows + start + row]
                for term in range(width):
                    sums[output * size + term] += gradient * terms[term]
        for pair in range(moments.n_pairs):
            first, second = moments.pairs[2 * pair], moments.pairs[2 * pair + 1]
            for row in range(count):
                weight = second_derivative(rows, start + row, first, second)
                for cell in range(row * width, (row + 1) * width):
                    weighted[cell] = weight * tile[cell]
            for top in range(0, n_terms, PRODUCT_ROWS):
                for left in range(top & -PRODUCT_COLUMNS, n_terms, PRODUCT_COLUMNS):
                    block = advance(sums, pair * size + top * width + left)
                    factors = advance(weighted, top)
                    intrinsics.add_outer_products(block, factors, advance(tile, left), width, count)
