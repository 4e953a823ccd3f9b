"""One controller for each kind of thing. A handler calls a service function, and nothing more.

A handler takes `request: Call`, each part of its path as an `Id`, `data: Body[...]` and
`params: Query[...]`. Its annotations and docstring are its entry in the OpenAPI document.
List a new controller in gateway/api/app.py.
"""
