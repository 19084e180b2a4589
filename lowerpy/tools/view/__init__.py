"""The viewer: a model's graph, and what is known of each layer, in one offline web page."""

from lowerpy.tools.view.page import Page as Page, page_of as page_of, view as view
