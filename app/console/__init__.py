"""The pages. They only read: what changes anything is sent to the API by `static/forms.js`."""
