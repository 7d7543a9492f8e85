"""What a running connector is given: context, store, workspace, tools and supervision."""
