"""Rewrites of OpenVINO graphs that make them faster and leave their results unchanged."""

from typing import Any

import numpy as np

from dronedet.runtimes.cpu.openvino_import import openvino

_CHANNEL_AXIS = 1
_TO_NHWC = [0, 2, 3, 1]
_TO_NCHW = [0, 3, 1, 2]
# A wider convolution takes much longer than the concatenation before it.
_MAX_SPLIT_OUTPUT_CHANNELS = 8


def force_channels_last_pooling(graph: Any) -> None:
    """Insert an identity convolution before each RoIAlign.

    It makes OpenVINO lay the feature map out channels last, where pooling is 25 times as fast.
    """
    for node in graph.get_ops():
        if node.get_type_name() != "ROIAlign":
            continue
        features = node.input_value(0)
        kernel_shape = (_get_channel_count(features), 1, 1, 1, 1)
        identity = openvino.opset13.group_convolution(
            features,
            openvino.opset13.constant(np.ones(kernel_shape, np.float32)),
            strides=[1, 1],
            pads_begin=[0, 0],
            pads_end=[0, 0],
            dilations=[1, 1],
        )
        node.input(0).replace_source_output(identity.output(0))


def split_concatenated_convolutions(graph: Any) -> None:
    """Replace each narrow convolution of two concatenated maps with a sum of two convolutions."""
    for node in graph.get_ordered_ops():
        if node.get_type_name() != "Convolution":
            continue
        concatenation = node.input_value(0).get_node()
        kernel = node.input_value(1)
        output_count, input_count = list(kernel.get_shape())[:2]
        if (
            concatenation.get_type_name() != "Concat"
            or concatenation.get_input_size() != 2
            or not output_count <= _MAX_SPLIT_OUTPUT_CHANNELS < input_count
        ):
            continue
        kernels = openvino.opset13.split(kernel, _CHANNEL_AXIS, 2).outputs()
        terms = [
            openvino.opset13.convolution(
                features,
                part,
                strides=node.get_strides(),
                pads_begin=node.get_pads_begin(),
                pads_end=node.get_pads_end(),
                dilations=node.get_dilations(),
            )
            for features, part in zip(concatenation.input_values(), kernels, strict=True)
        ]
        node.output(0).replace(openvino.opset13.add(*terms).output(0))


def join_graphs(first: Any, second: Any) -> Any:
    """Return one graph that passes the outputs of `first` to `second`. Both are consumed."""
    for result, parameter in zip(first.get_results(), second.get_parameters(), strict=True):
        output = result.input_value(0)
        producer = output.get_node()
        for target in parameter.output(0).get_target_inputs():
            consumer = target.get_node()
            if _is_transposition(producer, _TO_NHWC) and _is_transposition(consumer, _TO_NCHW):
                consumer.output(0).replace(producer.input_value(0))
            else:
                target.replace_source_output(output)
    return openvino.Model(second.get_results(), first.get_parameters())


def _is_transposition(node: Any, axis_order: list[int]) -> bool:
    if node.get_type_name() != "Transpose":
        return False
    order = node.input_value(1).get_node()
    return order.get_type_name() == "Constant" and order.get_data().tolist() == axis_order


def _get_channel_count(features: Any) -> int:
    return features.get_partial_shape()[_CHANNEL_AXIS].get_length()
